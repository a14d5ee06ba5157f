"""Looking at another thread's stack must never stop the script."""

import subprocess
import sys

TWO_SAMPLERS = """
import gc, threading, time
from layerprof_probe.loading.frames import running_frames, variables

def sample():
    kept = []
    for _ in range(3000):
        for frame in running_frames(threading.main_thread().ident):
            variables(frame)
        kept.append([[] for _ in range(len(kept) % 5)])
        time.sleep(0)

gc.callbacks.append(lambda *given: time.sleep(0))
gc.set_threshold(1)
threads = [threading.Thread(target=sample) for _ in range(2)]
for each in threads:
    each.start()
def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0)
def other(a=1.5, b=1.5, c=1.5, d=1.5, e=1.5, f=1.5, g=1.5, h=1.5, i=1.5, j=1.5, k=1.5, l=1.5, m=1.5, depth=12):
    return other(depth=depth - 1) if depth else time.sleep(0)
while any(each.is_alive() for each in threads):
    descend(12), other()
print(gc.isenabled())
"""


def test_a_collection_while_two_threads_sample_neither_hangs_nor_crashes():
    done = subprocess.run([sys.executable, "-c", TWO_SAMPLERS], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("True\n", "")


LOOKED_AT = """
import gc, threading, weakref
from layerprof_probe.loading.frames import running_frames

class Held:
    pass

def work():
    held = Held()
    looker = threading.Thread(target=running_frames, args=(threading.get_ident(),))
    looker.start()
    looker.join()
    return weakref.ref(held)

gc.set_threshold(10**9)
print(work()())
"""


def test_a_look_keeps_none_of_the_scripts_variables_alive():
    assert subprocess.run([sys.executable, "-c", LOOKED_AT], capture_output=True, text=True).stdout == "None\n"
