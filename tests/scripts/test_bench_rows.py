"""The benchmark's early starts, chosen rows, second library and check against the manual."""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import test_bench
from benchmark import manual
from benchmark.catalog import GIB, WORKLOAD_FOLDER, WORKLOADS, Workload
from simulated import BUILD, ROOT, SimulatedTest

TABLE = """| Workload | Budget, GiB | Under the budget, s | Over the floor |
|---|---|---|---|
| `fake-small` | 8 | 9 | 2.5\u00d7 |
| `fake-small`, `compress` | 8 | 0.1 | 1.0\u00d7 |
| `fake-large` | 8 | 1.5 | |
"""


class EarlyStartTest(test_bench.FakeBench):
    MODES = ("--modes", "resident,fits,learned")

    def actions(self):
        return " ".join(line.split()[0] for line in self.history)

    def test_a_group_imports_first_and_then_runs_one_at_a_time(self):
        self.assertEqual(self.bench(*self.MODES, "--waiting", "2"), 0)
        self.assertEqual(self.actions(), "import import begin end begin end import begin end")
        self.assertEqual(self.bench(*self.MODES, "--waiting", "0"), 0)
        self.assertEqual(self.actions(), " ".join(["import begin end"] * 3))

    def test_one_whose_imports_made_a_context_does_not_wait(self):
        self.assertEqual(self.bench(*self.MODES, "--waiting", "3", faults="fits:context"), 0)
        self.assertEqual(self.history[3:6], ["begin resident", "end resident", "import fits"])

    def test_a_failed_import_fails_only_its_own_run(self):
        self.assertEqual(self.bench(*self.MODES, faults="fits:import"), 1)
        failure = "fake under fits: status 1: ImportError: broken"
        self.assertEqual(self.report["failures"], [failure])
        self.assertEqual(self.verdicts("learned"), ["ok"] * 2)

    def test_every_python_workload_waits(self):
        for workload in filter(lambda workload: workload.is_python, WORKLOADS):
            self.assertIn("\nawait_gpu()\n", workload.script.read_text(), workload.name)


class RowsTest(test_bench.FakeBench):
    def folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def with_baseline(self, faults=""):
        baseline = self.folder() / "libbaseline.so"
        baseline.write_bytes(b"")  # the loader ignores it, with a warning
        return self.bench("--baseline", str(baseline), rows=["fake"], faults=faults)

    def test_rows_have_their_own_settings_and_share_a_resident_run(self):
        rows = ["fake-large", "fake-small:vram=2G:overlap=off", "fake-small", "fake:vram=auto"]
        self.assertEqual(self.bench(rows=rows), 0)
        begun = [line.split()[1] for line in self.history if line.startswith("begin")]
        self.assertEqual(begun, ["resident", "learned", "learned", "fits"])
        results = [run["results"]["fake-small"] for run in self.report["runs"]]
        self.assertEqual([results[n]["overlap"] for n in (1, 3)], [None, "off"])
        self.assertEqual(len(list(self.logs.glob("*.jsonl"))), 3)
        text = " ".join(self.output.replace("|", " ").split())
        self.assertIn("fake-large learned 8 - 1.5 0.5 1.2 1.2 1.25 3.00 0.50 - - ok", text)
        self.assertIn("fake-small:overlap=off learned 2 - 1.5 0.5 1 1 1.50", text)
        self.assertIn("fake-large fits - - 0.51 0.5 - 0.5 1.02 0.00 0.00", text)

    def test_the_peer_gets_its_share_of_the_budget(self):
        self.bench("--modes", "offload", rows=["fake-small:SPILLWAY_VRAM=4 GiB"])
        arguments = self.report["runs"][0]["results"]["fake-small"]["arguments"]
        self.assertEqual(arguments, ["small", "--offload", "3.0"])

    def test_a_compiled_workload_comes_from_the_build_with_its_arguments(self):
        build = self.folder()
        library, program = build / "libharmless.so", build / "program"
        library.symlink_to(test_bench.harmless_library())
        workload = Workload("small", Path("program"), 4, 2, arguments=("small",))
        arguments = ("--library", str(library), "--modes", "resident")
        self.assertEqual(self.bench(*arguments, workload=workload), 2)
        self.assertIn("make bench-programs", self.output)
        line = '{"workload": "%s", "digest": "a", "step_s": 1, "steps_s": [1], "later_half": {}}'
        program.write_text(f"#!/bin/sh\nprintf '{line}\\n' $1\n")
        program.chmod(0o755)
        self.assertEqual(self.bench(*arguments, workload=workload), 0)
        self.assertEqual(self.verdicts("resident"), ["ok"])

    def test_a_bad_row_runs_nothing_and_names_the_cause(self):
        for row, words in {
            "fak": "'fak' is not one of fake",
            "fake:off": "not a setting",
            "fake:vram=8": "such as 8G",
            "fake:log=a": "--logs",
        }.items():
            self.assertEqual((self.bench(rows=[row]), self.history), (2, []))
            self.assertIn(words, self.output)
        self.assertEqual(self.bench("--baseline", "/no/such/library.so"), 2)

    def test_a_step_over_a_tenth_slower_than_the_baseline_is_flagged(self):
        self.assertEqual((self.with_baseline("baseline:slow"), self.report["slower"]), (0, []))
        self.assertRegex(self.output, r"fake-large +\| learned +\|.* 0\.83 .* ok")
        self.assertEqual(self.with_baseline("learned:slow"), 0)
        self.assertIn("SLOWER: fake-large under learned: 20% slower than the baseline", self.output)

    def test_the_baseline_is_held_to_the_digest_but_may_crash(self):
        self.assertEqual(self.with_baseline("baseline:digest"), 1)
        self.assertEqual(self.with_baseline("baseline:crash"), 0)
        self.assertEqual(self.verdicts("learned-baseline"), ["ok", "failed"])

    def test_default_settings_are_held_against_the_manual(self):
        page = self.folder() / "performance.md"
        page.write_text(TABLE, encoding="utf-8")
        with mock.patch("benchmark.manual.PAGE", page):
            self.bench(rows=["fake", "fake:overlap=off", "fake:vram=7G"])
            slower = ["fake-small under learned: 20% slower than the manual"]
            self.assertEqual(self.report["slower"], slower)
            self.bench(rows=["fake-large"], faults="learned:slow")
            self.assertEqual(len(self.report["slower"]), 1)
            page.write_text("No table.")
            self.assertEqual(self.bench(rows=["fake"]), 2)

    def test_the_real_manual_names_real_rows_at_their_budgets(self):
        figures = manual.read_figures(manual.PAGE)
        known = {(row, w.budget_gib * GIB) for w in WORKLOADS for row in w.rows(w.phases)}
        self.assertLessEqual(set(figures), known)
        self.assertIn(("train", 16 * GIB), figures)


class SimulatedCardTest(SimulatedTest):
    def output_of(self, *command, **variables):
        process = self.start(*command, variables=variables)
        out, err = process.communicate("\n", timeout=90)
        self.assertEqual(process.returncode, 0, err)
        return [json.loads(line) for line in out.splitlines()]

    def test_the_probe_describes_the_card(self):
        probe = ROOT / "scripts/benchmark/probe_card.py"
        [card] = self.output_of(sys.executable, probe, SPILLWAY_SIM_VRAM="64M")
        self.assertIn("Simulated", card["name"])
        self.assertTrue(0 < card["free_bytes"] <= 64 << 20 and card["link_bytes_per_s"] > 0)

    def test_a_waiting_process_knows_whether_it_has_a_context(self):
        start = "import ctypes as c, harness; d = c.CDLL('libcuda.so.1'); d.cuInit(0)"
        retain = "d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0)"
        for code, expected in ((start, False), (f"{start}; {retain}", True)):
            command = (sys.executable, "-c", f"{code}; harness.await_gpu()")
            [line] = self.output_of(*command, PYTHONPATH=str(WORKLOAD_FOLDER), BENCH_AWAIT_GPU="1")
            self.assertEqual(line["holds_context"], expected)

    def test_options_of_the_launch_benchmark_hold_for_the_counts_after_them(self):
        program = [BUILD / "demo/live_allocations", BUILD / "demo/kernels.fatbin"]
        options = ["--kernels", "3", "--pages", "2", "--stored-pointer", "--reload"]
        lines = self.output_of(*program, "300", *options, "400")
        names = ("live", "kernels", "pages", "stored_pointer", "reload")
        seen = [[line[name] for name in names] for line in lines]
        self.assertEqual(seen, [[300, 1, 0, 0, 0], [400, 3, 2, 1, 1]])
        self.assertEqual(self.start(*program, "--kernels").wait(), 2)
