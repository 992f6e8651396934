"""Made-up system files, laid out as the kernel's drivers lay them out."""

import random

ZCU102_CHIPS = (79, 81, 80, 84, 16, 65, 74, 75, 76, 77, 78, 87, 85, 86, 93, 88, 15, 92)


def hwmon(number, name, **files):
    return {f"sys/class/hwmon/hwmon{number}/{key}": value for key, value in {"name": name, **files}.items()}


def processor(model, throttled=False):
    return {
        "proc/device-tree/model": f"{model}\0",
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq": 1199999,
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": 600000 if throttled else 1199999,
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "userspace",
        "sys/class/thermal/thermal_zone0/temp": 61500,
        "sys/class/thermal/cooling_device0/type": "pwm-fan",
        "sys/class/thermal/cooling_device0/cur_state": 2,
        "sys/class/thermal/cooling_device1/type": "cpufreq-cpu0",
        "sys/class/thermal/cooling_device1/cur_state": int(throttled),
    }


def zcu102():
    """Half a watt on each rail, in shuffled order. u84 does not answer. IIO shows the same sensors again."""
    files = processor("ZynqMP ZCU102 Rev1.0") | iio()
    for number, chip in enumerate(random.Random(0).sample(ZCU102_CHIPS, len(ZCU102_CHIPS))):
        files |= hwmon(number, f"ina226_u{chip}", power1_input="" if chip == 84 else 500_000)
    return files


def zcu104():
    regulator = hwmon(0, "irps5401", power2_input=5_000_000)
    return processor("ZynqMP ZCU104 RevC") | regulator | hwmon(1, "ina226", power1_input=14_000_000)


def kv260():
    return (
        processor("ZynqMP SMK-K26 Rev1/B/A")
        | hwmon(0, "ams")
        | hwmon(2, "ina260_u14", power1_input=4_800_000)
    )


def iio():
    sensor = {"name": "ina226", "label": "ina226-u79", "in_power2_raw": 200, "in_power2_scale": 12.5}
    return {f"sys/bus/iio/devices/iio:device3/{key}": value for key, value in sensor.items()}


def jetpack4(**milliwatts):
    files = {}
    for number, (name, power) in enumerate(milliwatts.items()):
        device = f"sys/bus/i2c/devices/1-004{number // 3}/iio:device{number // 3}"
        files |= {f"{device}/rail_name_{number % 3}": name, f"{device}/in_power{number % 3}_input": power}
    return files


def jetpack5(**milliamps):
    files = {"in7_label": "Sum of shunt voltages", "in7_input": 900, "curr7_input": 900}
    for k, (name, current) in enumerate(milliamps.items(), 1):
        files |= {f"in{k}_label": name, f"in{k}_input": 5000, f"curr{k}_input": current}
    return hwmon(3, "ina3221", **files)


def rapl(microjoules):
    files = {}
    for zone, name in (("0", "package-0"), ("0:0", "core"), ("1", "psys")):
        own = {"name": name, "energy_uj": microjoules, "max_energy_range_uj": 10**9}
        files |= {f"sys/class/powercap/intel-rapl:{zone}/{key}": value for key, value in own.items()}
    return files
