"""Real resets and kexecs. For a power cycle, QEMU stops while its memory file is aged."""

import json
import time
from dataclasses import replace
from functools import partial

import pytest

from memaudit.units import MIB
from tests.builders import result_of
from tests.daily.guests import make_code_roots
from tests.retention.decay import fade, scramble

START, SIZE = 0x10000000, 4 * MIB
RESERVED = f"memmap=4M${START:#x}"
PATIENCE = 900


def arm(guest, options=""):
    return result_of(guest.run(f"memaudit retention arm --json {options}"), 0)


def check(guest, status, options=""):
    return result_of(guest.run(f"memaudit retention check --json {options}"), status)


def refusal(guest, command, stdin=b""):
    outcome = guest.run(f"memaudit retention {command}", stdin=stdin)
    assert outcome.status == 2, outcome
    return outcome.stderr


def age(guest, model, start=START, size=SIZE):
    with guest.memory_file.open("r+b") as memory:
        memory.seek(start)
        aged = model(memory.read(size))
        memory.seek(start)
        memory.write(aged)


def power_cycle(guest, model, spec=None, **part):
    guest.stop()
    age(guest, model, **part)
    guest.start(spec)


def wipe(data):
    return bytes(len(data))


def recorded_trials(guest):
    lines = guest.output("for each in /var/lib/memaudit/retention/*.json; do cat $each; echo; done")
    return sorted(map(json.loads, lines.splitlines()), key=lambda trial: trial["armed_at"])


@pytest.mark.parametrize("firmware", ["ovmf", pytest.param("seabios", marks=pytest.mark.extended)])
def test_a_reserved_range_survives_a_reset_and_a_kexec(boot, firmware):
    # The second range is the legacy video window, and the third the interrupt controller.
    append = f"{RESERVED} memmap=64K$0xa0000 memmap=1M$0xfec00000"
    guest = boot(firmware=firmware, append=append, packages=["kexec-tools"])
    armed = guest.run("memaudit retention arm --json")
    trial = result_of(armed, 0)
    assert (trial["method"], trial["span"]) == ("reserved", {"start": START, "end": START + SIZE})
    assert "1.1 MiB of what memmap= reserves is not plain, unused RAM" in armed.stderr
    assert "QEMU" in trial["hardware"]["board"] and "512 MiB" in trial["hardware"]["dimms"][0]
    assert (trial["boot"]["mor"] == "no UEFI") == (firmware == "seabios")
    assert "no reboot has happened" in refusal(guest, "check")
    guest.reset()
    assert check(guest, 1)["measurement"]["bytes_by_fate"] == {"intact": SIZE}

    guest.spawn("memaudit retention arm --reboot kexec --yes")
    guest.wait_for_boot()
    after_kexec = check(guest, 1)
    assert after_kexec["run"] != trial["run"]
    assert (after_kexec["event"], after_kexec["measurement"]["intact"]) == ("kexec", SIZE // 32)


@pytest.mark.parametrize("firmware", ["seabios", pytest.param("ovmf", marks=pytest.mark.extended)])
def test_power_cycles(boot, firmware):
    guest = boot(firmware=firmware, append=RESERVED, memory_file=True)
    assert "nothing was done" in refusal(guest, "arm --reboot warm", stdin=b"n\n")
    arm(guest)
    power_cycle(guest, partial(fade, rate=0.06))
    measured = check(guest, 1, "--event power-cut --off-for 20s")["measurement"]
    assert measured["recovered"] == SIZE // 32
    for rate in ("bit_error_rate", "one_to_zero", "zero_to_one"):
        assert measured[rate] == pytest.approx(0.06, rel=0.01)

    scan = guest.run("memaudit scan --decayed --via devmem --no-owners --json")
    (found,) = result_of(scan, 1)["needles"]
    assert (found["channel"], found["recovered"]) == ("retention", found["seeded"])

    # The range is reserved, so it still holds that trial, to be aged further.
    age(guest, partial(scramble, period=4096))
    assert check(guest, 1)["measurement"]["mask"]["period"] == 4096
    age(guest, wipe)
    assert "an earlier check" in check(guest, 3, "--event warm")["doubts"][0]
    assert recorded_trials(guest)[0]["measurement"]["recovered"] == SIZE // 32


@pytest.mark.extended
def test_zeros_in_a_reserved_range(boot):
    guest = boot(append=f"{RESERVED} init_on_free=1", memory_file=True)
    arm(guest)
    # As firmware that clears memory would.
    age(guest, wipe)
    guest.reset()
    assert "not checked yet" in refusal(guest, "arm")
    assert "the firmware cleared" in check(guest, 0, "--event warm")["summary"]

    arm(guest)
    power_cycle(guest, wipe)
    assert "may hide modules" in check(guest, 3, "--event power-cut")["doubts"][0]

    arm(guest)
    power_cycle(guest, partial(scramble, period=SIZE))
    assert "looks random" in check(guest, 3, "--event power-cut")["doubts"][0]

    arm(guest)
    guest.start(replace(guest.spec, append="init_on_free=1"))
    assert "init_on_free=1" in check(guest, 3, "--event warm")["doubts"][-1]


@pytest.mark.extended
def test_a_later_boot_is_not_taken_for_the_reboot(boot):
    guest = boot(append=RESERVED, memory_file=True)
    guest.spawn("memaudit retention arm --reboot warm --yes")
    guest.wait_for_boot()
    power_cycle(guest, wipe)
    guest.output("date -s '+10 hours'")
    assert "may be a later one" in check(guest, 3)["doubts"][0]


def test_free_ram_partly_survives_a_reboot(boot):
    guest = boot(memory=384 * MIB)
    bystander = guest.spawn("exec sleep 900")
    armed = guest.run("memaudit retention arm").check()
    assert "the next boot will overwrite part" in armed.stderr
    assert r"memmap=32M\$0x" in armed.stdout
    guest.output(["kill", "-0", str(bystander.pid)])
    guest.spawn("reboot")
    guest.wait_for_boot()
    trial = check(guest, 1)
    assert trial["method"] == "free" and trial["size"] > 96 * MIB
    assert 0.1 < trial["measurement"]["intact"] / trial["stamps"] < 1
    assert trial["measurement"]["bit_error_rate"] < 1e-4


@pytest.mark.extended
def test_free_ram_that_was_cleared_by_firmware_or_by_the_new_kernel(boot):
    guest = boot(memory=384 * MIB, memory_file=True)
    arm(guest)
    power_cycle(guest, wipe, start=0, size=384 * MIB)
    check(guest, 0, "--event warm")
    arm(guest)
    guest.start(replace(guest.spec, append="init_on_free=1"))
    assert "new kernel (init_on_free=1)" in check(guest, 3, "--event warm")["doubts"][0]


@pytest.mark.extended
def test_lockdown_falls_back_to_free_ram(boot):
    guest = boot(append=f"{RESERVED} lockdown=integrity")
    armed = guest.run("memaudit retention arm --json --size 160MiB")
    assert result_of(armed, 0)["method"] == "free" and "Lockdown" in armed.stderr
    guest.reset()
    check(guest, 1)


@pytest.mark.extended
def test_the_suggested_parameter_boots_and_an_image_can_be_checked(boot):
    guest = boot()
    advice = guest.output("memaudit retention arm --dry-run")
    parameter = next(word for word in advice.split() if word.startswith("memmap="))
    guest.start(replace(guest.spec, append=parameter))
    trial = arm(guest)
    assert trial["method"] == "reserved"
    guest.reset()
    guest.dump(guest.shared / "after.elf")
    assert check(guest, 1, "/shared/after.elf")["measurement"]["intact"] == trial["stamps"]


def seconds_to_alarm(guest):
    def register(number):
        for line in (f"o /b 0x70 {number}", "i /b 0x71"):
            reply = guest.qmp("human-monitor-command", {"command-line": line})
        return reply.split("0x")[-1]

    assert int(register(0x0B), 16) & 0x20, "the alarm is off"
    # The clock counts in binary-coded decimal.
    now, alarm = (60 * int(register(minutes)) + int(register(minutes - 2)) for minutes in (2, 3))
    return (alarm - now) % 3600


def wait_for_soft_off(guest):
    deadline = time.monotonic() + PATIENCE
    while guest.qmp("query-status")["status"] != "shutdown":
        assert time.monotonic() < deadline, guest.console[-2000:]
        time.sleep(0.2)


@pytest.mark.extended
@pytest.mark.timeout(3 * PATIENCE)
@pytest.mark.parametrize(
    ("firmware", "series", "option", "notes"),
    [
        ("seabios", "0,60", "", []),
        ("ovmf", "0,60,5", "memaudit.stop", ["The series ended here: memaudit.stop was given."]),
    ],
    ids=["seabios", "ovmf"],
)
def test_a_series_carries_on_by_itself_and_ends(boot, firmware, series, option, notes):
    guest = boot(
        firmware=firmware,
        init="systemd",
        append=RESERVED,
        memory_file=True,
        qemu_arguments=["-no-shutdown"],
    )
    make_code_roots(guest)
    guest.spawn(f"memaudit retention arm --series {series} --temperature 21 --yes")
    wait_for_soft_off(guest)
    assert 30 < seconds_to_alarm(guest) <= 60
    power_cycle(guest, partial(fade, rate=0.13), replace(guest.spec, append=f"{RESERVED} {option}"))
    trials = recorded_trials(guest)
    assert [(each["event"], each["off_seconds"], each["temperature"]) for each in trials] == [
        ("warm", 0, 21),
        ("soft-off", 60, 21),
    ]
    rates = [each["measurement"]["bit_error_rate"] for each in trials]
    assert rates == [0, pytest.approx(0.13, rel=0.01)]
    assert trials[-1]["notes"] == notes
    assert guest.output("find /etc/systemd /run/systemd/system -name 'memaudit*'") == ""


@pytest.mark.extended
def test_the_next_boot_checks_by_itself_unless_the_trial_is_cancelled(boot):
    guest = boot(init="systemd", append=RESERVED, packages=["kexec-tools"])
    make_code_roots(guest)
    guest.spawn("echo y | memaudit retention arm --reboot kexec")
    guest.wait_for_boot(PATIENCE)
    units = "find /etc/systemd -name 'memaudit*'"
    assert guest.output(units) == ""
    arm(guest)
    assert guest.output(units) != ""
    assert "Cancelled" in guest.output("memaudit retention cancel")
    assert guest.output(units) == ""
    (trial,) = recorded_trials(guest)
    assert (trial["event"], trial["verdict"]) == ("kexec", "found")
