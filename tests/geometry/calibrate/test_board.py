import shutil

import cv2
import numpy as np
import pytest

from a2of_stream.geometry.calibrate.board import PHASE_MS, board_image, board_page


def test_a_browser_shows_the_board_and_then_its_negative():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": 480, "height": 270})
        page.set_content(board_page())
        for phase, expected in enumerate([board_image(), 255 - board_image()]):
            seek = "ms => { const [blink] = document.getAnimations(); blink.pause(); blink.currentTime = ms; }"
            page.evaluate(seek, (phase + 0.5) * PHASE_MS)
            shown = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
            assert cv2.absdiff(shown, cv2.resize(expected, (480, 270), interpolation=cv2.INTER_AREA)).mean() < 10
