import os
import subprocess
import sys

from tests.docs_pages import ROOT

# It needs a new process: only the first such call in one can deadlock.
PROGRAM = """
import sys, threading
from a2of_stream.engine.backends.openvino_backend import OpenVinoBackend
from a2of_stream.engine.settings import EngineSettings

OpenVinoBackend(EngineSettings())
import openvino

def load():
    together.wait()
    openvino.Type.f32.to_dtype()

sys.setswitchinterval(1e-6)
together = threading.Barrier(8)
for _ in range(8):
    threading.Thread(target=load).start()
"""


def test_lanes_that_load_together_do_not_deadlock():
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | {"PYTHONPATH": str(ROOT)}, timeout=60, check=True)
