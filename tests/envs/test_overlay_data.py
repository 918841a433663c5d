"""Which data files an overlay takes from a tree, and which it removes from the wheel."""

from harness.envs.overlay import plan_overlay
from harness.envs.trees import FolderTree


def write(folder, *names):
    for name in ("__init__.py", *names):
        (folder / "exir" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "exir" / name).write_text("")
    return FolderTree(folder)


def test_deleted_data_goes_and_what_the_build_made_stays(tmp_path):
    write(tmp_path / "lib/python3/site-packages/executorch", "gone.yaml", "made.fbs")
    tree, wheel_tree = write(tmp_path / "new"), write(tmp_path / "old", "gone.yaml")
    removed = plan_overlay("executorch", tree, tmp_path, wheel_tree).removed
    assert removed == {"executorch/exir/gone.yaml"}
    assert not plan_overlay("executorch", tree, tmp_path).removed


def test_new_data_is_taken_if_it_is_usual_or_the_wheel_has_its_like(tmp_path):
    write(tmp_path / "lib/python3/site-packages/executorch", "a/old.bin", "a/old.so", "a/LICENSE")
    taken = ["__init__.py", "new.json", "new.glsl", "a/new.bin"]
    left = ["new.bin", "a/new.so", "a/BUCK", "new.cpp", "CMakeLists.txt", "vulkan/new.glsl"]
    left += ["examples/weights/tokenizer.json"]
    overlay = plan_overlay("executorch", write(tmp_path / "new", *taken, *left), tmp_path)
    assert overlay.supplied.keys() == {f"executorch/exir/{name}" for name in taken}
