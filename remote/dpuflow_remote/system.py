"""What this machine is, and how it is doing. Standard library only."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any, Dict, List, Optional


def system_root() -> Path:
    """A virtual board names its made-up files in DPUFLOW_SYSTEM_ROOT. Nothing on it counts as measured."""
    return Path(os.environ.get("DPUFLOW_SYSTEM_ROOT") or "/")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def text_of(path: Path) -> str:
    """Empty where the file is absent or its driver refuses."""
    try:
        return path.read_bytes().decode(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def loaded_dpu() -> Optional[Dict[str, Any]]:
    """From `xdputil query`, or None where that is missing or finds no DPU."""
    try:
        printed = subprocess.check_output(
            ["xdputil", "query"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=60
        ).decode(errors="replace")
        answer = json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]
        cores = [kernel for kernel in answer["kernels"] if kernel.get("IP Type", "DPU") == "DPU"]
        cores = [core for core in cores if "fingerprint" in core]
        vart = str(answer.get("VAI Version", {}).get("libvart-runner.so", ""))
        return {
            "fingerprint": hex(int(cores[0]["fingerprint"], 16)),
            "cores": len(cores),
            "clock_mhz": cores[0].get("DPU Frequency (MHz)") or cores[0].get("XRT Frequency (MHz)") or None,
            "vart": vart.rpartition("Version:")[2].strip(),
        }
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError, AttributeError):
        return None


def wrong_dpu(built: str, found: str) -> str:
    return (
        f"the build is for the DPU {built}, and the board has {found}. Build again with --target {found}, "
        "or with the profile that `dpuflow probe HOST -o board.toml` writes"
    )


def describe(root: Path) -> Dict[str, Any]:
    processor = re.search(r"^model name\s*: (.+)", text_of(root / "proc/cpuinfo"), re.MULTILINE)
    release = re.search(r'^PRETTY_NAME="?([^"\n]+)', text_of(root / "etc/os-release"), re.MULTILINE)
    clocks = _numbers(root, f"{_CLOCKS}/scaling_max_freq")
    return {
        "model": text_of(root / "proc/device-tree/model") or (processor.group(1) if processor else ""),
        "os": f"{release.group(1) if release else platform.system()}, kernel {platform.release()}",
        "machine": platform.machine(),
        "cpu_cores": usable_cores(),
        "cpu_mhz": max(clocks) / 1000 if clocks else None,
        "governor": text_of(root / "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
    }


_CLOCKS = "sys/devices/system/cpu/cpu[0-9]*/cpufreq"


def health(root: Path) -> Dict[str, Any]:
    """`capped` tells whether the kernel holds a clock down for heat. A fan that runs is no throttling."""
    clocks = _numbers(root, f"{_CLOCKS}/scaling_cur_freq")
    zones = root.glob("sys/class/thermal/thermal_zone*")
    # A Jetson's PMIC zone has no sensor, and always reads 100 degrees.
    heats = [
        heat for zone in zones if "PMIC" not in text_of(zone / "type") for heat in _numbers(zone, "temp")
    ]
    states = [
        state
        for device in root.glob("sys/class/thermal/cooling_device*")
        if re.search("freq|balanced|processor", text_of(device / "type"), re.IGNORECASE)
        for state in _numbers(device, "cur_state")
    ]
    events = _numbers(root, "sys/devices/system/cpu/cpu[0-9]*/thermal_throttle/*_throttle_count")
    return {
        "cpu_mhz": min(clocks) / 1000 if clocks else None,
        "celsius": max(heats) / 1000 if heats else None,
        "capped": any(states) if states else None,
        "throttle_events": sum(events) if events else None,
    }


def _numbers(folder: Path, pattern: str) -> List[int]:
    return [int(text) for text in map(text_of, folder.glob(pattern)) if text.isdigit()]
