import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class MakeTest(unittest.TestCase):
    def make(self, *arguments):
        environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        with tempfile.TemporaryDirectory() as build:
            command = ["make", "-C", ROOT, f"BUILD={build}", *arguments]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

    def test_without_the_headers_it_names_the_command_to_run_and_compiles_nothing(self):
        done = self.make("-j4", "-k", "CXX=g++ -nostdinc")
        self.assertEqual(done.returncode, 2)
        self.assertRegex(done.stderr, r"libfmt-dev.*\n.*Run scripts/setup.sh")
        self.assertNotIn("-std=c++20", done.stdout)

    @unittest.skipUnless((ROOT / ".git").exists(), "the lint needs a git checkout")
    def test_clang_tidy_is_given_every_source_once(self):
        def checked(*arguments):
            lines = self.make("--dry-run", "lint-tidy", *arguments).stdout.splitlines()
            words = " ".join(line for line in lines if "scripts/tidy.py" in line).split()
            return sorted(word for word in words if word.endswith(".cpp"))

        def sources_in(*folders):
            found = (path for folder in folders for path in (ROOT / folder).rglob("*.cpp"))
            return sorted(str(path.relative_to(ROOT)) for path in found)

        folders = ("interpose", "pager", "policy", "scripts", "support", "tests", "tools")
        self.assertEqual(checked("LLAMA_CPP=/opt/llama.cpp"), sources_in(*folders))
        self.assertEqual(checked("ONLY=pager/gate tools"), sources_in("pager", "tools"))
