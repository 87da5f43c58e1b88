"""The Dockerfile's final stage, built and run with buildah, which needs neither an engine nor a registry."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from rig import ROOT, Command, Variables, run

ROOTS = "/etc/ssl/certs/ca-certificates.crt"


class Image:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.buildah: Command = ["buildah", "--storage-driver=vfs", f"--root={folder}/s", f"--runroot={folder}/r"]
        lay_out_build_stage(binary, folder / "build/out")
        options = ["--isolation=chroot", "--format=docker", "--pull-never", f"--build-context=build={folder}/build"]
        # The final stage takes nothing from the context, so this folder will do.
        run([*self.buildah, "build", *options, "--tag=curtsy", "--file", ROOT / "Dockerfile", folder / "build"])
        self.config = json.loads(run([*self.buildah, "inspect", "--type=image", "curtsy"]))["Docker"]["config"]

    def container(self, env: Variables, volumes: list[str]) -> "Container":
        return Container(self, env, volumes)


class Container:
    def __init__(self, image: Image, env: Variables, volumes: list[str]) -> None:
        self.image = image
        self.name = run([*image.buildah, "from", "--quiet", "--pull-never", "curtsy"]).strip()
        self.root = Path(run([*image.buildah, "mount", self.name]).strip())
        self.options = [f"--env={name}={value}" for name, value in env.items()] + [f"--volume={v}" for v in volumes]

    def exec(self, command: list[str]) -> Command:
        return [*self.image.buildah, "run", "--isolation=chroot", *self.options, self.name, "--", *command]

    def main(self, args: list[str] | None = None) -> Command:
        return self.exec(self.image.config["Entrypoint"] + (args or self.image.config["Cmd"]))


def lay_out_build_stage(binary: Path, out: Path) -> None:
    """What the first stage leaves in /out. A development build brings its shared libraries along."""
    libraries = re.findall(
        r"(/\S+) \(0x", subprocess.run(["ldd", binary], check=False, capture_output=True, text=True).stdout
    )
    for target, source in {"/usr/local/bin/curtsy": binary, ROOTS: ROOTS, **{path: path for path in libraries}}.items():
        Path(f"{out}/root{target}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, f"{out}/root{target}")
    run(["strip", out / "root/usr/local/bin/curtsy"])  # or vfs would copy the debug information for each container
    (out / "state/curtsy").mkdir(parents=True)
