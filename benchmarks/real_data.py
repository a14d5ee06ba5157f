"""Natural sentences and crops of real photographs, from packages: Debian's fortunes, and scikit-image."""

import random
import re
import sys
from pathlib import Path

import numpy as np

FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = ("literature", "people", "wisdom", "work", "science", "love", "food", "education", "humorists", "art", "kids")
#: No crop of the second set's photographs is in the first.
PHOTOGRAPHS = (
    ("astronaut.png", "coffee.png", "hubble_deep_field.jpg", "camera.png", "grass.png", "motorcycle_left.png"),
    ("chelsea.png", "rocket.jpg", "coins.png", "ihc.png", "brick.png", "retina.jpg"),
)
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def sentences():
    """Of 5 to 45 words, shuffled."""
    if not FORTUNES.is_dir():
        sys.exit("This benchmark needs sentences. Install them with: apt-get install fortunes")
    found = []
    for topic in TOPICS:
        for entry in (FORTUNES / topic).read_text(errors="replace").split("\n%\n"):
            text = " ".join(re.split(r"\n\s+--", entry)[0].split())
            if 5 <= len(text.split()) <= 45 and re.fullmatch(r"[A-Z][A-Za-z ,.;:'?!-]+[.?!]", text):
                found.append(text)
    found = list(dict.fromkeys(found))
    random.Random(0).shuffle(found)
    return found


def crops(photographs, count, side):
    """As Pillow images, at random places and scales."""
    import skimage
    from PIL import Image

    images = [Image.open(Path(skimage.data_dir) / name).convert("RGB") for name in photographs]
    chance, found = random.Random(0), []
    for number in range(count):
        image = images[number % len(images)]
        size = chance.randint(min(image.size) // 3, min(image.size))
        left, top = chance.randint(0, image.width - size), chance.randint(0, image.height - size)
        found.append(image.crop((left, top, left + size, top + size)).resize((side, side)))
    return found


def normalised(image):
    """As models that were trained on ImageNet take it."""
    return ((np.asarray(image) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)
