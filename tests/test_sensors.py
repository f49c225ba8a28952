"""Module power, from each Jetson's INA3221 rails."""

import pytest

from edgepest.runtime.sensors import Sensors

THOR_RAILS = {"VDD_GPU": (20_000, 600), "VDD_CPU_SOC_MSS": (20_000, 500), "VIN_SYS_5V0": (5000, 1700)}
AGX_ORIN_RAILS = {"VDD_GPU_SOC": (19_000, 200), "VDD_CPU_CV": (19_000, 100), "VIN_SYS_5V0": (5000, 800)}
ORIN_NANO_RAILS = {"VDD_IN": (5000, 1400), "VDD_CPU_GPU_CV": (5000, 400), "VDD_SOC": (5000, 300)}


@pytest.mark.parametrize(
    ("rails", "expected_mw"),
    [
        pytest.param(THOR_RAILS, 30_500, id="thor"),
        pytest.param(THOR_RAILS | {"VDD_GPU": (20_000, 0)}, 18_500, id="thor-idle-gpu"),
        pytest.param(THOR_RAILS | {"VDD_GPU": (20_000, "")}, None, id="thor-unreadable-rail"),
        pytest.param(AGX_ORIN_RAILS, 9700, id="agx-orin"),
        pytest.param(ORIN_NANO_RAILS, 7000, id="orin-nano"),
    ],
)
def test_power_is_the_sum_of_the_module_rails(tmp_path, rails, expected_mw):
    hwmon = tmp_path / "sys/bus/i2c/drivers/ina3221/2-0040/hwmon/hwmon4"
    hwmon.mkdir(parents=True)
    for channel, (label, (voltage_mv, current_ma)) in enumerate(rails.items(), start=1):
        (hwmon / f"in{channel}_label").write_text(f"{label}\n")
        (hwmon / f"in{channel}_input").write_text(f"{voltage_mv}\n")
        (hwmon / f"curr{channel}_input").write_text(f"{current_ma}\n")
    assert Sensors(tmp_path).power_mw() == expected_mw
