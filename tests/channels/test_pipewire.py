import pytest

PACKAGES = ["pipewire", "pipewire-pulse", "wireplumber", "pulseaudio-utils", "dbus"]
SERVERS = "dbus-run-session -- sh -c 'pipewire & sleep 2; wireplumber & pipewire-pulse'"


@pytest.mark.extended
def test_audio_passes_through_pipewire_and_goes_with_it(machine_with):
    machine = machine_with(append="init_on_free=1", packages=PACKAGES)
    # WirePlumber exits if it cannot watch these.
    machine.output("mkdir -p /run/systemd/seats /run/systemd/sessions /run/systemd/users")
    with machine.server(SERVERS, "pactl list short sinks | grep -q auto_null"):
        with machine.holding("-c pulse --crash") as run:
            assert set(machine.copies(run)) == {"pulse"}
        assert "memaudit" not in machine.output("pactl list short sinks")
    machine.wait_until("! grep -qE 'pipewire|wireplumber' /proc/[0-9]*/comm")
    assert machine.copies(run) == {}
