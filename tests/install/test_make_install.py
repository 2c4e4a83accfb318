"""make install and make uninstall."""

import shutil
import stat

from installed import InstalledTest, files_under
from simulated import BUILD, ROOT


class MakeInstallTest(InstalledTest):
    def fresh_tree(self):
        """What git tracks, and the compiled objects, which would take minutes to make again."""
        tree = self.folder / "clone"
        for name in self.call(
            "git", "-c", "safe.directory=*", "-C", ROOT, "ls-files"
        ).stdout.splitlines():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, tree / name)
        if BUILD.is_relative_to(ROOT):
            for name in ("obj", "fatbin"):
                shutil.copytree(
                    BUILD / name,
                    tree / BUILD.relative_to(ROOT) / name,
                    ignore=shutil.ignore_patterns("tests"),
                )
        return tree

    def test_it_works_once_the_source_is_gone(self):
        tree, prefix = self.fresh_tree(), self.use(self.folder / "a prefix")
        self.make("install", f"PREFIX={prefix}", tree=tree)
        shutil.rmtree(tree)
        self.check_installation(prefix)

    def test_a_running_program_outlives_a_reinstall(self):
        prefix = self.use(self.folder / "prefix")
        self.make("install", f"PREFIX={prefix}")
        self.check_program_outlives(prefix, lambda: self.make("install", f"PREFIX={prefix}"))

    def test_destdir_holds_it_all_and_uninstall_leaves_only_what_is_not_ours(self):
        stage = self.folder / "stage"
        places = (f"DESTDIR={stage}", "PREFIX=/opt/x")
        self.make("install", *places)
        files = files_under(stage)
        self.assertEqual(files, {f"opt/x/{name}" for name in files_under(stage / "opt/x")})
        self.assertLessEqual(
            {"opt/x/bin/spillway", "opt/x/lib/libspillway.so", "opt/x/share/man/man1/spillway.1"},
            files,
        )
        self.assertEqual([name for name in files if "libcuda" in name or "nvidia" in name], [])
        self.assertEqual(
            {stat.S_IMODE(path.stat().st_mode) for path in stage.rglob("*")}, {0o644, 0o755}
        )

        (stage / "opt/x/share/spillway/mine.txt").touch()
        self.make("uninstall", *places)
        self.assertEqual(files_under(stage), {"opt/x/share/spillway/mine.txt"})
        self.assertFalse((stage / "opt/x/share/doc/spillway").exists())

    def test_a_prefix_that_cannot_work_is_refused(self):
        stage = f"DESTDIR={self.folder}/stage"
        self.assertIn("absolute", self.make("install", stage, "PREFIX=here", status=2).stderr)
        self.assertIn("colon", self.make("install", stage, "PREFIX=/a:b", status=2).stderr)
        self.assertFalse((self.folder / "stage").exists())
