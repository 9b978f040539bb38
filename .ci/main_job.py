"""Log scalars and a video with an installed safelog, and read them back."""

import importlib.util
import json
import sys
from pathlib import Path

import av
import numpy as np

import safelog
from safelog.formats.event_schema import load_message_classes
from safelog.formats.events import decode_records

directory = Path(sys.argv[1])
episodes = [np.full((length, 32, 32, 3), (255, 0, 0), np.uint8) for length in (6, 4)]
with safelog.Logger(directory, config={"lr": 0.1}) as logger:
    logger.log({"loss": np.array([0.25])}, 5)
    logger.log_video("eval", episodes, 5)

assert "site-packages" in safelog.__file__
assert json.loads((directory / "metrics.jsonl").read_text())["loss"] == 0.25
assert importlib.util.find_spec("tensorboard") is None
(file,) = directory.glob("*tfevents*")
events = map(load_message_classes().Event.FromString, decode_records(file.read_bytes(), sys.exit))
entries = {entry.tag: (event.step, entry) for event in events for entry in event.summary.value}
assert (entries["loss"][0], entries["loss"][1].simple_value) == (5, 0.25)
assert entries["eval"][1].image.encoded_image_string.startswith(b"GIF")
with av.open(str(directory / "videos" / "eval-5.mp4")) as video:
    frames = [f.to_ndarray(format="rgb24", dst_colorspace="ITU601") for f in video.decode(video=0)]
assert np.shape(frames) == (6, 32, 64, 3)
assert np.allclose(frames[0], (255, 0, 0), atol=4)
print(f"The main job ran on Python {sys.version.split()[0]}.")
