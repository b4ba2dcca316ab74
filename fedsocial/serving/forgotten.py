"""What `forget` has done, and what is left to do."""

from dataclasses import dataclass

from fedsocial_common.phrases import counted, some


@dataclass(frozen=True)
class Forgotten:
    users: list[str]
    unknown: list[str]  # ids that nothing held
    cleaned: list[str]  # run folders
    still_in: list[str]  # other run folders that hold one of the users
    unchecked: list[str]  # and those that may, being unfinished or unreadable

    def in_words(self) -> str:
        places = " and ".join([*self.cleaned, "the events"])
        lines = [f"Forgot {counted(len(self.users), 'user')} in {places}."] if self.users else []
        if self.unknown:
            lines.append(f"The run holds nothing of {some(self.unknown)}. Ids are text, so check the spelling.")
        if self.still_in:
            lines.append(f"These other run folders still hold them: {', '.join(self.still_in)}. Forget them there too.")
        if self.unchecked:
            lines.append(f"These are unfinished or unreadable, and may hold them: {', '.join(self.unchecked)}.")
        return "\n".join(lines)
