import contextlib
import io
import json
import os
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmark import disk
from benchmark.card import Card
from benchmark.catalog import GIB, WORKLOADS, Peer, Workload, plan_for_card
from benchmark.command import main
from benchmark.device_memory import DevicePeak, PeakSampler
from benchmark.event_log import peak_allocated_until

FAKE = Workload(
    "fake",
    Path(__file__).with_name("fake_workload.py"),
    peak_gib=20,
    budget_gib=8,
    phases=("small", "large"),
    peer=Peer("--offload", 0.75),
)
CARD = Card("Fake card", "0", free_bytes=80 * GIB, link_bytes_per_s=10 * GIB)


def harmless_library():
    maps = Path("/proc/self/maps").read_text().split()
    return next(word for word in maps if "/libc.so" in word or "/libc-" in word)


class FakeBench(unittest.TestCase):
    def bench(self, *arguments, faults="", workload=FAKE, card=CARD, rows=()):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.logs = Path(folder.name, "logs")
        report = Path(folder.name, "report.json")
        files = ["--library", harmless_library(), "--json", str(report), "--logs", str(self.logs)]
        arguments = (*(rows or ("--workloads", workload.name)), *arguments)
        history = Path(folder.name, "history")
        history.touch()
        output = io.StringIO()
        with (
            mock.patch.dict(os.environ, FAKE_FAULTS=faults, FAKE_HISTORY=str(history)),
            mock.patch("benchmark.device_memory.ctypes.CDLL", side_effect=OSError),
            mock.patch("importlib.util.find_spec", lambda name: name != "absent" or None),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            status = main([*files, *arguments], [workload], lambda: card)
        self.output = output.getvalue()
        self.history = history.read_text().splitlines()
        self.report = json.loads(report.read_text()) if status != 2 else {"rows": []}
        self.rows = {row["name"]: row for row in self.report["rows"]}
        return status

    def verdicts(self, mode):
        return [row["cells"][mode]["verdict"] for row in self.rows.values()]


class BenchTest(FakeBench):
    def test_each_phase_has_its_own_peak_and_floor(self):
        self.assertEqual(self.bench(), 0)
        small, large = self.rows["fake-small"], self.rows["fake-large"]
        self.assertEqual((small["peak_bytes"], large["peak_bytes"]), (12 * GIB, 20 * GIB))
        self.assertEqual((small["link_bound_s"], small["floor_s"]), (0.4, 0.5))
        self.assertEqual((large["link_bound_s"], large["floor_s"]), (1.2, 1.2))
        self.assertRegex(self.output, r"fake-small .*0\.51 \(\+2\.0%\) .*1\.5 \(3\.00x\)")
        self.assertRegex(self.output, r"fake-large .*1\.5 \(1\.25x\) .*9 \(7\.50x\)")
        self.assertIn("fake, fits: 0 bytes moved", self.output)
        self.assertTrue((self.logs / "fake-learned.jsonl").exists())

    def test_a_wrong_digest_fails_and_gets_no_ratio(self):
        self.assertEqual(self.bench("--modes", "lru,resident", faults="lru:digest"), 1)
        self.assertEqual(self.verdicts("lru"), ["WRONG DIGEST"] * 2)
        self.assertIsNone(self.rows["fake-small"]["cells"]["lru"]["over_floor"])

    def test_the_peer_is_not_held_to_the_digest(self):
        self.assertEqual(self.bench("--modes", "resident,offload", faults="offload:digest"), 0)

    def test_a_slow_policy_is_given_up_and_keeps_its_finished_phase(self):
        arguments = ("--modes", "resident,first-fit", "--baseline-timeout", "2")
        self.assertEqual(self.bench(*arguments, faults="first-fit:hang"), 0)
        self.assertEqual(self.verdicts("first-fit"), ["ok", "timed out"])

    def test_a_hang_under_the_default_policy_fails(self):
        arguments = ("--modes", "learned", "--timeout", "0.5")
        self.assertEqual(self.bench(*arguments, faults="learned:hang"), 1)
        self.assertIn("FAILED: fake under learned: gave up", self.output)

    def test_a_crash_fails_with_its_last_words(self):
        self.assertEqual(self.bench("--modes", "learned", faults="learned:crash"), 1)
        self.assertIn("illegal memory access", self.report["failures"][0])

    def test_a_budget_that_had_no_effect_gets_no_ratio(self):
        self.bench("--modes", "resident,learned", faults="learned:unpaged")
        self.assertEqual(self.verdicts("learned"), ["not paged"] * 2)
        self.assertNotRegex(self.output, r"\dx\)")

    def test_one_phase_with_overlap_off_and_another_budget(self):
        self.bench("--workloads", "fake-small", "--modes", "learned-off", "--budget", "2")
        self.assertEqual(list(self.rows), ["fake-small"])
        self.assertEqual(self.rows["fake-small"]["link_bound_s"], 1.0)
        self.assertEqual(self.report["runs"][0]["results"]["fake-small"]["overlap"], "off")

    def test_a_sparse_reader_is_bound_by_what_it_reads(self):
        self.bench("--modes", "fits", workload=replace(FAKE, read_gib={"fake-large": 1}))
        self.assertEqual(self.rows["fake-large"]["link_bound_s"], 0.1)

    def test_a_pool_is_bound_by_the_part_that_is_used(self):
        self.bench("--modes", "fits", workload=replace(FAKE, used_gib=13))
        self.assertEqual([row["link_bound_s"] for row in self.rows.values()], [0.4, 0.5])

    def test_another_allocator_applies_to_every_run_of_a_pytorch_workload(self):
        for modules, expected in ((("torch",), "backend:cudaMallocAsync"), ((), None)):
            workload = replace(FAKE, modules=modules)
            self.bench("--modes", "resident,learned", "--allocator", "async", workload=workload)
            seen = [run["results"]["fake-small"]["allocator"] for run in self.report["runs"]]
            self.assertEqual(seen, [expected] * 2)

    def test_a_row_with_another_allocator_has_its_own_resident_run(self):
        workload = replace(FAKE, modules=("torch",))
        self.bench(rows=("fake-small", "fake-small:allocator=async"), workload=workload)
        seen = [run["results"]["fake-small"]["allocator"] for run in self.report["runs"]]
        self.assertEqual(seen, [None] * 2 + ["backend:cudaMallocAsync"] * 2)
        self.assertEqual(self.bench(rows=("fake-small:allocator=best",)), 2)

    def test_the_tiers_are_held_to_their_targets(self):
        workload = replace(FAKE, tier_modes=("compress", "disk"), compressible_rows=("fake-large",))
        with mock.patch("benchmark.disk.read_rate", return_value=1):
            self.assertEqual(self.bench("--modes", "learned,compress,disk", workload=workload), 0)
        targets = {t["subject"]: (t["measured"], t["met"]) for t in self.report["targets"]}
        for subject, expected in {
            "fake-large: step over the link bound": (500, False),
            "fake-large: size of the pages that crossed the link": (0.7, True),
            "fake-small: step with compression over without": (400, False),
            "fake-large: reading over the disk's 0.00 GB/s": (0.9, True),
            "fake-large: GiB of host frames beside a disk": (1, True),
        }.items():
            self.assertEqual(targets[subject], expected)
        self.assertRegex(self.output, r"beside a disk +\| 1.000 +\| at most 6 +\| met")
        self.assertEqual(self.bench("--modes", "disk", "--disk", "/no/such/folder"), 2)

    def test_the_disk_is_timed_and_left_as_it_was(self):
        with tempfile.TemporaryDirectory() as folder:
            self.assertGreater(disk.read_rate(Path(folder), 2 * disk.REQUEST_BYTES), 0)
            self.assertEqual(os.listdir(folder), [])

    def test_the_codec_is_held_to_its_rate_and_its_data(self):
        rates = '{"data": "bf16", "size": 0.68, "expand": 150e9}'
        self.assertEqual(self.bench_allocations(f"echo '{rates}'", "codec"), 0)
        self.assertRegex(self.output, r"bf16: GB/s of expansion +\| 150.000 .* missed")
        self.assertEqual(self.bench_allocations("echo wrong >&2; exit 1", "codec"), 1)
        self.assertIn("FAILED: codec: status 1: wrong", self.output)

    def bench_allocations(self, script, workload="allocations"):
        """Runs a shell script in place of the program, on a machine where a probe would fail."""
        with tempfile.TemporaryDirectory() as build:
            library, demo = Path(build, "libharmless.so"), Path(build, "demo")
            library.symlink_to(harmless_library())
            demo.mkdir()
            (demo / "kernels.fatbin").touch()
            Path(build, "tests").mkdir()
            Path(build, "tests/library_kernels.fatbin").touch()
            for program in (demo / "live_allocations", demo / "codec_rate"):
                program.write_text(f"#!/bin/sh\n{script}\n")
                program.chmod(0o755)
            return self.bench("--workloads", workload, "--library", str(library), card=None)

    def test_allocations_are_timed_bare_fitting_and_under_pressure(self):
        costs = '{"live": %s, "allocation_us": 1, "free_us": 2, "launch_us": 3}'
        summary = '{"event": "summary", "peak_host_bytes": 1}'
        script = f"printf '{costs}\\n' $2 $3; echo '{summary}' >${{SPILLWAY_LOG:-/dev/null}}"
        self.assertEqual(self.bench_allocations(script), 0)
        self.assertRegex(self.output, r"one launch: resident \d+ ms, fits \d+ ms\.")
        modes = [scaling["mode"] for scaling in self.report["allocations"]]
        self.assertEqual(modes, ["resident", "fits", "learned"])
        self.assertRegex(self.output, r"learned +\| 100,000 +\| 1.00 +\| 2.00 +\| 3.00")

    def test_allocations_fail_if_they_crash_or_are_not_paged(self):
        self.assertEqual(self.bench_allocations("echo no GPU >&2; exit 1"), 1)
        self.assertIn("allocations under resident: status 1: no GPU", self.output)
        self.assertEqual(self.bench_allocations("true"), 1)
        self.assertIn("allocations under learned: not paged", self.output)

    def test_on_a_small_card_only_paged_runs_are_tried(self):
        card = replace(CARD, free_bytes=8 * GIB)
        self.assertEqual(self.bench("--modes", "resident,learned", card=card), 0)
        self.assertEqual(self.verdicts("resident"), ["skipped"] * 2)
        self.assertEqual(self.rows["fake-large"]["budget_bytes"], 6 * GIB)
        self.assertIn("the floor is the link bound alone", self.output)

    def test_measuring_nothing_is_a_failure(self):
        self.assertEqual(self.bench(workload=replace(FAKE, modules=("absent",))), 1)
        self.assertIn("absent is not installed", self.output)

    def test_bad_arguments_exit_2(self):
        self.assertEqual(self.bench("--library", "/no/such/library.so"), 2)
        self.assertEqual(self.bench("--workloads", "allocations"), 2)
        for arguments in (("--modes", "best"), ("--workloads", ""), ("--steps", "0")):
            with self.subTest(arguments), self.assertRaises(SystemExit) as exited:
                self.bench(*arguments)
            self.assertEqual(exited.exception.code, 2)


class SizingTest(unittest.TestCase):
    def test_a_large_card_gets_the_standard_sizes(self):
        plans = [plan_for_card(workload, (), 79 * GIB) for workload in WORKLOADS]
        self.assertEqual(
            [plan.budget_bytes / GIB for plan in plans], [w.budget_gib for w in WORKLOADS]
        )
        self.assertTrue(all(plan.fits_resident and not plan.flags for plan in plans))

    def test_a_small_card_gets_a_smaller_model_and_budget(self):
        plan = plan_for_card(WORKLOADS[0], (), 12 * GIB)
        self.assertEqual(plan.flags, ("--layers", "14"))
        self.assertEqual(plan.budget_bytes, 4.5 * GIB)
        self.assertTrue(plan.fits_resident)


class PeakTest(unittest.TestCase):
    def sampled_peak(self, card_uses, process_uses):
        source = mock.Mock()
        source.card_bytes.side_effect = card_uses
        source.process_bytes.side_effect = process_uses
        sampler = PeakSampler(source)
        for _ in process_uses:
            sampler.sample(1)
        return sampler.peak()

    def test_the_process_figure_is_preferred_to_the_cards_rise(self):
        self.assertEqual(self.sampled_peak([10, 99], [None, 7, 5]), DevicePeak(7, True))
        self.assertEqual(self.sampled_peak([10, 19, 12], [None, None]), DevicePeak(9, False))
        self.assertIsNone(self.sampled_peak([None], [None]))

    def test_the_allocated_peak_follows_frees_and_refuses_a_log_with_gaps(self):
        start = {"t": 0, "event": "start", "part": 0, "unix_time": 100}
        changes = [("alloc", 5), ("free", 5), ("alloc", 3), ("dropped", 0)]
        events = [{"t": t, "event": e, "bytes": b} for t, (e, b) in enumerate(changes)]
        self.assertEqual(peak_allocated_until([start, *events], 102.5), 5)
        self.assertIsNone(peak_allocated_until([start, *events], 104))
        self.assertIsNone(peak_allocated_until([start | {"part": 1}, *events], 102.5))
