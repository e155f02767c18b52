import os
import shutil

import pytest

from tests.support import oprun

pytestmark = pytest.mark.browser
OFFLINE_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1200,900"
)


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in OFFLINE_FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def visible(browser, selector):
    return [
        found for found in browser.find_elements("css selector", selector) if found.is_displayed()
    ]


def test_grid_filters_and_mismatch_details(browser, suite, here):
    oprun(*suite, "--html", "report.html")
    browser.get((here / "report.html").as_uri())
    assert browser.title == "oprun report"
    assert not visible(browser, "img")
    assert visible(browser, "#verdict")[0].text == "FAILED: 1 mismatch, 1 pass"
    assert len(visible(browser, "#grid tbody tr")) == 2
    assert "oprun verify-all" in visible(browser, ".rerun")[0].text
    assert {cell.get_attribute("y") for cell in visible(browser, ".heat rect")} == {"9"}

    visible(browser, "#words")[0].send_keys("MAXOUT")
    assert [row.text.split() for row in visible(browser, "#grid tbody tr")] == [
        ["maxout", "good", "pass"]
    ]
    assert not visible(browser, "section")

    browser.refresh()
    visible(browser, "#words")[0].clear()
    visible(browser, "option[value=mismatch]")[0].click()
    assert visible(browser, "#shown")[0].text == "1 of 2 cases"
    visible(browser, "#grid a")[0].click()
    assert len(visible(browser, "section:target tbody tr")) == 5
    assert browser.get_log("browser") == []


def test_benchmark_bars_stand_against_the_copy_limit(browser, here):
    call = ("transpose", "--shape", "64,64", "-a", "axis=1,0", "-d", "cpu", "-d", "ref")
    assert oprun("bench", *call, "--html", "report.html").exit_code == 0
    browser.get((here / "report.html").as_uri())
    bars, limits = visible(browser, ".bar"), visible(browser, ".limit")
    assert len(bars) == len(limits) == 2
    fills = browser.find_elements("css selector", ".fill")
    shares = [
        float(cell.text.rstrip("%")) / 100 for cell in visible(browser, "#timings td:nth-child(6)")
    ]
    for bar, limit, fill, share in zip(bars, limits, fills, shares, strict=True):
        to_limit = limit.rect["x"] - bar.rect["x"]
        assert fill.rect["width"] == pytest.approx(share * to_limit, abs=4)
