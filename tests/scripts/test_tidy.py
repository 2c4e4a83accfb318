import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TIDY = Path(__file__).resolve().parents[2] / "scripts" / "tidy.py"
INCLUDE = "#include <stddef.h>\n"
PRIVATE_NAME = "static int count;\n"
ZERO_POINTER = "int* {}() {{ return 0; }}\n"


@unittest.skipUnless(shutil.which("clang-tidy"), "clang-tidy is not installed")
class TidyTest(unittest.TestCase):
    def tidy(self, **sources):
        with tempfile.TemporaryDirectory() as folder:
            for name, text in sources.items():
                Path(folder, f"{name}.cpp").write_text(text)
            command = [sys.executable, TIDY, "unit.cc", *(f"{name}.cpp" for name in sources)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        findings = [line.split(": ")[0] for line in done.stdout.splitlines() if " error: " in line]
        return done.returncode, findings

    def test_files_may_share_includes_and_private_names(self):
        text = INCLUDE + PRIVATE_NAME
        self.assertEqual(self.tidy(a=text, b=INCLUDE, c=text, d=text), (0, []))

    def test_each_finding_is_shown_once_at_its_own_place(self):
        found = self.tidy(
            a=PRIVATE_NAME + ZERO_POINTER.format("a"),
            b=PRIVATE_NAME + "\n" + ZERO_POINTER.format("b"),
            c=INCLUDE * 2,
        )
        self.assertEqual(found, (1, ["a.cpp:2:19", "c.cpp:2:1", "b.cpp:3:19"]))

    def test_a_file_that_does_not_compile_fails(self):
        status, findings = self.tidy(a="int a = missing;\n", b=PRIVATE_NAME)
        self.assertEqual((status, set(findings)), (1, {"a.cpp:1:9"}))
