"""Temperature, power and power mode, from a Jetson's files or a desktop card's `nvidia-smi`."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The INA3221 rails whose sum is the module's power. Thor's VIN, on an INA238, includes the carrier board.
_MODULE_RAILS = (
    {"VDD_IN"},  # Orin Nano and Orin NX
    {"VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"},  # AGX Orin
    {"VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"},  # AGX Thor
)
_CONSTANT_ZONES = {"PMIC-Die"}


def _text(path: Path) -> str:
    """Empty if the file is absent, or is a sensor that is asleep."""
    try:
        with path.open("rb", buffering=0) as file:
            return (file.read() or b"").decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    return int(text) if re.fullmatch(r"-?\d+", text := _text(path)) else None


def _nvidia_smi(field: str) -> float | None:
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(
            command, capture_output=True, text=True, check=False, timeout=5
        ).stdout.strip()
    except subprocess.TimeoutExpired:
        return None
    return float(answer) if re.fullmatch(r"\d+(\.\d+)?", answer) else None


@dataclass(frozen=True)
class Sensors:
    root: Path = Path("/")

    def jetson_release(self) -> tuple[int, int] | None:
        """Jetson Linux's major and minor version, or None on any other machine."""
        found = re.search(r"R(\d+) .*?REVISION: (\d+)", _text(self.root / "etc/nv_tegra_release"))
        return (int(found[1]), int(found[2])) if found else None

    def temperature_c(self) -> float | None:
        """The hottest thermal zone, or a desktop's card."""
        if not self.jetson_release() and (card := _nvidia_smi("temperature.gpu")):
            return card
        zones = self.root.glob("sys/class/thermal/thermal_zone*")
        readings = [_number(zone / "temp") for zone in zones if _text(zone / "type") not in _CONSTANT_ZONES]
        return max((reading / 1000 for reading in readings if reading and reading > -100_000), default=None)

    def power_mw(self) -> float | None:
        """What a Jetson module draws in all."""
        rails = {}
        for label in self.root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label"):
            channel = label.name[2]
            millivolts = _number(label.with_name(f"in{channel}_input"))
            milliamps = _number(label.with_name(f"curr{channel}_input"))
            if millivolts is not None and milliamps is not None:
                rails[_text(label)] = millivolts * milliamps / 1000
        return next(
            (sum(rails[name] for name in names) for names in _MODULE_RAILS if names <= rails.keys()), None
        )

    def power_mode(self) -> str | None:
        if mode := re.search(r"pmode:(\d+)", _text(self.root / "var/lib/nvpmodel/status")):
            modes = _text(self.root / "etc/nvpmodel.conf")
            name = re.search(rf"^< POWER_MODEL ID={int(mode[1])} NAME=(\S+)", modes, re.MULTILINE)
            return name[1] if name else f"mode {int(mode[1])}"
        return f"{limit:g} W limit" if (limit := _nvidia_smi("power.limit")) else None
