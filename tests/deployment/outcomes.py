"""What the tests expect of a process, and of a folder."""


def finish(*parties):
    for party in parties:
        assert party.wait() == 0, party.said
        assert "Traceback" not in party.said


def refusal(party, status):
    """The message of a process that ends with an error."""
    assert party.wait() == status, party.said
    assert "Traceback" not in party.said
    return party.said.partition("Error: ")[2]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}
