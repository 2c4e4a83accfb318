"""A log, a trace and a settings file of release 0.1.0 still open whole."""

import shutil

from simulated import MIB, ROOT, SimulatedTest, events_in, subject

RELEASED = ROOT / "tests/data/0.1.0"


class ReleasedFilesTest(SimulatedTest):
    def test_the_log_is_read_whole(self) -> None:
        log = RELEASED / "demo.jsonl"
        for command in ("report", "leaks"):
            self.assertEqual(self.spillway(command, log, "--json").stderr, "")
        self.assertEqual(self.spillway("log", log, "--json").stdout, log.read_text())
        report = self.data("report", log)
        self.assertTrue(report["whole"] and report["matches_summary"])
        self.assertEqual(report["totals"]["evicted_bytes"], 154 * MIB)
        self.assertEqual(report["kernels"][0]["name"], "demo_advance")
        self.assertEqual(report["peak_pinned_bytes"], events_in(log)[-1]["peak_host_bytes"])
        self.assertAlmostEqual(report["time"]["lost_seconds"], report["totals"]["idle_seconds"])
        self.assertIsNone(report["time"]["floor_seconds"])

    def test_the_trace_is_read_whole(self) -> None:
        replay = self.data("replay", RELEASED / "demo.trace")
        names = ("whole", "launches", "peak_bytes", "recorded_budget_bytes")
        self.assertEqual([replay[name] for name in names], [True, 32, 32 * MIB, 16 * MIB])

    def test_every_setting_keeps_its_value_but_extents_becomes_auto(self) -> None:
        path = RELEASED / "config.toml"
        del self.environment["SPILLWAY_RUN_DIR"]
        self.assertEqual(self.spillway("config", "--config", path).stderr, "")
        shown = self.data("config", "--config", path)
        for number, line in enumerate(path.read_text().splitlines(), 1):
            key, value = line.replace("extents", "auto").split(" = ")
            self.assertEqual(shown[key], {"value": value.strip('"'), "source": f"{path}:{number}"})

    def test_a_new_run_replaces_them_as_its_own(self) -> None:
        log, trace = (
            shutil.copy(RELEASED / it, self.folder) for it in ("demo.jsonl", "demo.trace")
        )
        self.spillway("run", "--log", log, "--trace", trace, *subject("small"))
        self.assertEqual(events_in(self.folder / "demo.jsonl")[0]["program"], "subject")
        self.assertEqual(self.data("replay", trace)["peak_bytes"], 2 * MIB)
