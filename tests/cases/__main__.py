import argparse
from pathlib import Path

from tests.cases import ALL_CASES

parser = argparse.ArgumentParser(description="Write one directory per test case.")
parser.add_argument("directory", type=Path)
root = parser.parse_args().directory
for case in ALL_CASES.values():
    case.write(root)
print(f"wrote {len(ALL_CASES)} cases to {root}")
