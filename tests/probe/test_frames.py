"""Looking at another thread's stack must never stop the script."""

import subprocess
import sys

TWO_SAMPLERS = """
import gc, threading, time
from layerprof_probe.loading.frames import running_frame

def sample():
    kept = []
    for _ in range(3000):
        assert running_frame(threading.main_thread().ident)
        kept.append([[] for _ in range(len(kept) % 5)])
        time.sleep(0)

gc.callbacks.append(lambda *given: time.sleep(0))
gc.set_threshold(5)
threads = [threading.Thread(target=sample) for _ in range(2)]
for each in threads:
    each.start()
for each in threads:
    each.join()
print(gc.isenabled())
"""


def test_a_collection_while_two_threads_sample_is_no_deadlock():
    done = subprocess.run([sys.executable, "-c", TWO_SAMPLERS], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("True\n", "")
