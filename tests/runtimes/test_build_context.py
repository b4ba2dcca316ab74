"""What .dockerignore lets into the image, by the rules of Docker's classic builder, which is the stricter one."""

import shutil
from pathlib import Path

from docker.utils.build import exclude_paths

ROOT = Path(__file__).parents[2]
PACKAGES = ("fedsocial", "common/fedsocial_common", "server/fedsocial_server", "client/fedsocial_client")
PRIVATE = ("ratings.csv", "kit/key.pem", "kit/ledger.json", "run/models.safetensors", ".env")


def files_among(paths, root):
    return {Path(path) for path in paths if (root / path).is_file()}


def test_every_file_of_the_packages_is_sent_and_no_data_that_lies_among_them(tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    source = files_among((path.relative_to(tmp_path) for path in tmp_path.rglob("*")), tmp_path)
    for folder in tmp_path, *filter(Path.is_dir, list(tmp_path.rglob("*"))):
        for name in PRIVATE:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).touch()
    patterns = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert files_among(exclude_paths(tmp_path, patterns), tmp_path) == source
