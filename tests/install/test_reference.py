"""The installed man page and completions, against --help and in real shells."""

import contextlib
import os
import pty
import re
import shutil
import unittest
from pathlib import Path

from installed import InstalledTest
from simulated import needs

BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
# What is typed after `spillway`, and the last word once Tab has been pressed.
COMPLETIONS = {
    "doc": "doctor",
    "--vers": "--version",
    "run --overl": "--overlap",
    "run --policy fi": "first-fit",
    "run --policy=fi": "--policy=first-fit",
    "run --size m": "max",
    "run --group byt": "byt",
    "run --quiet --vram 8G --log kernels.f": "kernels.fatbin",
    "run --vram 8G own-prog": "own-program",
    "run --vram=8G -- own-prog": "own-program",
    "run own-program --overl": "--overl",
    "run -- own-program kernels.f": "kernels.fatbin",
    "replay --overlap al": "allocations",
    "metrics --listen 127.0.0.1:9464 --run-d": "--run-dir",
    "log --foll": "--follow",
    "report kernels.f": "kernels.fatbin",
    "doctor --foll": "--foll",
    "completion z": "zsh",
}


class ReferenceTest(InstalledTest):
    def setUp(self):
        super().setUp()
        self.prefix = self.unpack()
        shutil.copy("/bin/true", self.prefix / "bin/own-program")

    def flags_by_command(self):
        listing = re.split("(?i)subcommands:", self.call("spillway", "--help").stdout)[1]
        commands = re.findall(r"(?m)^  (\w[\w-]*)", listing)
        self.assertLessEqual({"run", "leaks", "completion"}, set(commands))
        return {
            name: set(
                re.findall(
                    r"(?m)^ +(?:-\w, *)?(--[\w-]+)", self.call("spillway", name, "--help").stdout
                )
            )
            for name in commands
        }

    def complete_on_a_terminal(self, shell, prelude):
        """Each line is completed, and then turned into a command that writes it down."""
        keys = "".join(f"spillway {line}\t\x01echo >>completed \n" for line in COMPLETIONS)
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        process = self.start(
            *shell, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
        )
        os.close(theirs)
        os.write(ours, f"{prelude}\n{keys}exit\n".encode())
        os.set_blocking(ours, False)

        def has_ended():
            with contextlib.suppress(OSError):
                os.read(ours, 1 << 16)
            return process.poll() is not None

        self.eventually(has_ended)
        lines = (self.folder / "completed").read_text().splitlines()
        return dict(zip(COMPLETIONS, (line.split()[-1] for line in lines), strict=True))

    @needs("groff")
    def test_the_man_page_has_every_command_flag_and_variable(self):
        page = self.call(
            "groff", "-man", "-ww", "-Tascii", "-P-cbou", self.prefix / "share/man/man1/spillway.1"
        )
        self.assertEqual(page.stderr, "")
        words = set(re.findall(r"[\w-]+", page.stdout))
        for command, flags in self.flags_by_command().items():
            self.assertIn(f"spillway {command} [flags]", page.stdout)
            self.assertLessEqual(flags, words)
        self.assertLessEqual({f"SPILLWAY_{key.upper()}" for key in self.data("config")}, words)

    def test_bash_completes(self):
        script = self.prefix / "share/bash-completion/completions/spillway"
        shell = ["bash", "--norc", "-i"]
        self.assertEqual(self.complete_on_a_terminal(shell, f"source {script}"), COMPLETIONS)

    @unittest.skipUnless(BASH_COMPLETION.exists(), "no bash-completion; see setup.sh --release")
    def test_bash_completion_loads_it_on_need(self):
        prelude = f"XDG_DATA_DIRS={self.prefix}/share; source {BASH_COMPLETION}"
        self.assertEqual(
            self.complete_on_a_terminal(["bash", "--norc", "-i"], prelude), COMPLETIONS
        )

    @needs("zsh")
    def test_zsh_completes(self):
        folder = self.prefix / "share/zsh/site-functions"
        prelude = f"fpath+={folder}; autoload compinit; compinit -uD; bindkey -e"
        self.assertEqual(self.complete_on_a_terminal(["zsh", "-f", "-i"], prelude), COMPLETIONS)

    @needs("fish")
    def test_fish_completes_and_offers_every_flag(self):
        def offers(line):
            script = self.prefix / "share/fish/vendor_completions.d/spillway.fish"
            done = self.call(
                "fish", "--no-config", "-c", f"source {script}; complete -C 'spillway {line}'"
            )
            self.assertEqual(done.stderr, "")
            return [offer.split("\t")[0] for offer in done.stdout.splitlines()]

        completed = {line: (offers(line) or line.split()[-1:])[0] for line in COMPLETIONS}
        self.assertEqual(completed, COMPLETIONS)
        self.assertIn("own-program", offers("run "))
        for command, flags in self.flags_by_command().items():
            self.assertEqual(set(offers(f"{command} --")), flags)

    def test_an_unknown_shell_is_refused(self):
        self.assertIn("bash,zsh,fish", self.call("spillway", "completion", "csh", status=2).stderr)
