import json
import mmap

import pytest

from memaudit import stamp
from memaudit.audits.needles import Query
from memaudit.audits.targets import scan_image
from memaudit.linux.zones import parse_zones
from memaudit.remedies import shares
from memaudit.units import MIB
from tests.remedies.outside import left, seed

BYSTANDER = """
import signal
memory = bytearray(b"kept") * (50 << 20)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("holding", flush=True)
signal.sigwait([signal.SIGUSR1])
print(memory.count(b"kept") == 50 << 20)
"""
FILL_HUGE_PAGES = """
import mmap
from memaudit import stamp
MAP_HUGETLB = 0x40000
memory = mmap.mmap(-1, 8 << 20, flags=mmap.MAP_PRIVATE | MAP_HUGETLB)
stamp.fill(memoryview(memory), stamp.Series("0badcafe", "ram"))
"""
PLAN = 'seed = [{channel = "ram", size = "256MiB"}, {channel = "swap", size = "1MiB"}]'
WATCH_FILLERS = """
until [ $# = 2 ]; do
    set --
    for process in /proc/[0-9]*; do
        read name <$process/comm && [ "$name" = memaudit-fill ] &&
            read score <$process/oom_score_adj && set -- "$@" $score
    done 2>/dev/null
    sleep 0.2
done
echo "$@"
"""


def test_freed_stamps_go_and_the_living_are_listed_and_left_alone(boot):
    guest = boot(memory=736 * MIB, disks=[24 * MIB])
    guest.output("mkswap -L kept /dev/vdb && swapon -p 7 /dev/vdb")
    bystander = guest.spawn(["python3", "-c", BYSTANDER])
    server = guest.spawn("exec memaudit seed -c heap --hold 1h")
    bystander.wait_for_output("holding")
    server.wait_for_output("Holding")
    (guest.shared / "plan.toml").write_text(PLAN)
    run = seed(guest, "/shared/plan.toml")
    assert left(guest, run)["ram"] > 250 * MIB // 32
    assert left(guest, run, guest.disks[1])["swap"] == MIB // 32

    wiped = guest.run("memaudit wipe --swap --json", stdin=b"Yes\r\n", timeout=600)

    result = json.loads(wiped.check(1).stdout)
    assert left(guest, run) == left(guest, run, guest.disks[1]) == {}
    assert result["doubts"] == []
    owners = {(each["kind"], each["process"]) for each in result["owners"]}
    assert owners == {("process", "seed-heap")}
    assert guest.output("swapon --show=LABEL,PRIO --noheadings").split() == ["kept", "7"]
    assert guest.output("grep oom_kill /proc/vmstat").split() == ["oom_kill", "0"]
    guest.output(f"kill -USR1 {bystander.pid}")
    assert "True" in bystander.wait().check().stdout


@pytest.mark.extended
def test_it_takes_root_and_a_yes_and_then_fills_on_each_cpu(boot):
    guest = boot(cpus=2)
    run = seed(guest, "--size 256MiB")
    as_user = guest.run("setpriv --reuid 1000 --regid 1000 --clear-groups memaudit wipe --yes")
    assert "sudo" in as_user.check(2).stderr
    assert "nothing was wiped" in guest.run("memaudit wipe", stdin=b"n\n").check(2).stderr
    assert left(guest, run)["ram"] > 200 * MIB // 32

    watcher = guest.spawn(WATCH_FILLERS)
    result = json.loads(guest.output("memaudit wipe --yes --json", timeout=600))

    assert left(guest, run) == {}
    assert [(each["run"], each["copies"]) for each in result["needles"]] == [(run, 0)]
    assert watcher.wait(30).check().stdout.split() == ["1000", "1000"]


@pytest.mark.extended
def test_two_zones_and_huge_pages_on_a_new_kernel(boot):
    guest = boot(kernel="6.12", memory=3072 * MIB, cpus=2)
    run = seed(guest, "--size 2GiB")
    assert "keeps for devices" in guest.output("memaudit wipe --yes", timeout=800)
    assert left(guest, run) == {}


@pytest.mark.extended
def test_holes_in_slabs_go_too(boot):
    guest = boot(memory=288 * MIB)
    run = seed(guest, "-c unix -c tty")
    owners = scan_image(Query(runs=[run]), guest.dump(guest.folder / "dump")).owners
    assert ("slab", False) in {(each.kind, each.allocated) for each in owners}
    guest.output("memaudit wipe --yes", timeout=600)
    assert left(guest, run) == {}


@pytest.mark.extended
@pytest.mark.parametrize("kernel", ["6.1", "6.12", "7.2"])
def test_no_free_page_is_missed_when_all_of_ram_began_as_stamps(boot, kernel):
    def holders():
        result = scan_image(Query(), guest.dump(guest.folder / "dump"))
        return {each.kind for each in result.owners}

    guest = boot(kernel=kernel, memory=1024 * MIB, cpus=2, memory_file=True)
    guest.stop()
    with guest.memory_file.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        # The zone below that is kept for devices.
        stamp.fill(memoryview(memory)[16 * MIB :], stamp.Series("0badcafe", "ram"))
    guest.start()
    assert "free" in holders()
    guest.run("memaudit wipe --yes", timeout=600).check(0, 1)
    assert holders() <= {"reserved"}


@pytest.mark.extended
def test_a_machine_that_forbids_scans_is_wiped_but_not_called_clean(boot):
    guest = boot(append="lockdown=confidentiality")
    run = seed(guest, "")
    assert "not scanned" in guest.run("memaudit wipe --yes").check(3).stdout
    assert left(guest, run) == {}


def test_a_zone_that_is_mostly_kept_from_programs_is_told_apart():
    def zone(name, managed, protection, start):
        return (
            f"Node 0, zone {name}\n  pages free 900\n min 10\n low 20\n high 30\n"
            f" spanned 4096\n present 4000\n managed {managed}\n protection: ({protection})\n"
            f"  pagesets\n cpu: 0\n count: 9\n high: 378\n  start_pfn: {start}\n"
        )

    empty = "Node 0, zone Movable\n pages free 0\n high 0\n spanned 0\n managed 0\n"
    text = zone("DMA", 3840, "0, 9, 2900", 1) + zone("DMA32", 4000, "0, 0, 70", 4096) + empty
    assert parse_zones(text, 0) == [
        (range(1, 4097), 900, 30 + 2900 + 256, True, 9, 378),
        (range(4096, 8192), 900, 30 + 70 + 256, False, 9, 378),
    ]


@pytest.mark.extended
def test_under_a_memory_limit_it_stays_below_that_and_says_so(boot):
    guest = boot(memory=768 * MIB, disks=[64 * MIB])
    guest.output("mkswap /dev/vdb && swapon /dev/vdb")
    guest.output(
        "cd /sys/fs/cgroup; [ -e cgroup.procs ] || mount -t cgroup2 none $PWD; cd $PWD; "
        "echo +memory >cgroup.subtree_control; mkdir -p small/job; echo 300M >small/memory.max"
    )
    wipe = "echo $$ >/sys/fs/cgroup/small/job/cgroup.procs; memaudit wipe --yes --json"
    doubts = json.loads(guest.run(wipe, timeout=600).check(3).stdout)["doubts"]
    assert ["memory limit" in doubt for doubt in doubts] == [True], doubts
    assert guest.output("grep -E 'oom_kill|pswpout' /proc/vmstat").split()[1::2] == ["0", "0"]


@pytest.mark.extended
@pytest.mark.parametrize("remedy", ["wipe --yes", "private -- true"])
def test_freed_huge_pages_in_their_pool_go_too(boot, remedy):
    guest = boot(memory=384 * MIB, append="init_on_free=1 hugepages=4")
    guest.output(["python3", "-c", FILL_HUGE_PAGES])
    assert left(guest, "0badcafe") == {"ram": 8 * MIB // 32}
    guest.output(f"memaudit {remedy}", timeout=600)
    assert left(guest, "0badcafe") == {}


def test_a_filler_that_is_held_up_still_has_room_for_what_it_claimed(monkeypatch):
    free = 100 * MIB
    monkeypatch.setattr(shares, "room", lambda: free)
    slow, fast = shares.shares(2)
    claimed = slow.claim(256 * MIB)
    while size := fast.claim(256 * MIB):
        free -= size
    assert 0 < claimed <= free < claimed + MIB
