import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.engine.compositing import Compositor
from a2of_stream.engine.regions import NO_CHANGE, find_regions
from a2of_stream.engine.runner import Extras
from a2of_stream.events.correction import BLOCK_PX, NOWHERE_PX
from a2of_stream.packets import Frame

SHAPE, SIZES = (32, 44), [(80, 96), (112, 144), (112, 352), (192, 352)]  # of a 346×250 frame
boxes = st.lists(st.tuples(st.integers(0, 31), st.integers(0, 43), st.integers(1, 12), st.integers(1, 14)), max_size=8)


@given(boxes, st.sampled_from([(), (3,)]))
def test_every_changed_block_is_on_the_canvas_once_and_is_pasted_back_in_its_place(rectangles, channels):
    changed = np.zeros(SHAPE, np.uint8)
    for top, left, height, width in rectangles:
        changed[top : top + height, left : left + width] = 1
    if (regions := find_regions(changed, SIZES)) in (None, NO_CHANGE):
        assert (regions is NO_CHANGE) == (not rectangles)
        return
    image = np.random.default_rng(0).integers(0, 256, (250, 346, *channels), np.uint8)
    canvas, origins = regions.packed(image), regions.origins()
    assert regions.covers(changed) and canvas.shape[:2] == regions.canvas_size in SIZES
    for (row, column), (x, y) in zip(np.ndindex(origins.shape[:2]), origins.reshape(-1, 2)):
        if x != NOWHERE_PX:
            block = image[y : y + BLOCK_PX, x : x + BLOCK_PX]
            assert np.array_equal(canvas[row * BLOCK_PX :, column * BLOCK_PX :][: len(block), : block.shape[1]], block)

    def pasted_on(background):
        ends = Frame(background, 0), Frame(background, 2)
        return Compositor(*ends, regions, Extras()).whole(Frame(canvas, 1)).image

    assert np.array_equal(pasted_on(image), image)
    on_black = pasted_on(np.zeros_like(image))
    for region in regions.regions:
        inner = np.s_[BLOCK_PX:-BLOCK_PX, BLOCK_PX:-BLOCK_PX]
        assert np.array_equal(on_black[region.changed.pixels][inner], image[region.changed.pixels][inner])
        on_black[region.changed.pixels] = 0
    assert not on_black.any()


def test_the_whole_frame_is_taken_when_no_canvas_has_room():
    changed = np.zeros(SHAPE, np.uint8)
    changed[2:30, 5:9] = 1
    assert find_regions(changed, SIZES) is None and find_regions(changed[:, ::-1].copy(), []) is None
    changed[12:] = 0
    assert find_regions(changed, SIZES).canvas_size == SIZES[0]


def test_the_background_follows_the_exposure_and_keeps_its_grain():
    random = np.random.default_rng(0)
    ends = [
        Frame(random.normal(mean, 3, (64, 64)).round().astype(np.uint8), t_us) for mean, t_us in ((100, 0), (120, 8))
    ]
    for t_us in range(1, 8):
        image = Compositor(*ends, NO_CHANGE, Extras(grain=True)).background(t_us).image
        assert abs(image.mean() - (100 + 2.5 * t_us)) < 0.3 and 0.93 < image.std() / 3 < 1.07
    assert Compositor(*ends, NO_CHANGE, Extras()).background(4).image.std() < 2.3
