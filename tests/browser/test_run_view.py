"""The view of a run, in a browser."""

import re

import pytest
from playwright.async_api import expect

from synaptum import MemoryCheckpointer
from synaptum.reports import html
from tests.browser.sites import BOTH_BROWSERS
from tests.reports.scenes import hostile, incident, long_run


async def visit(browser, tmp_path, text, **options):
    (tmp_path / "run.html").write_text(text, encoding="utf-8")
    tab, heard = await browser.new_page(**options), []
    tab.on("request", lambda request: heard.append(request.url))
    tab.on("console", lambda message: heard.append(message.text))
    await tab.goto((tmp_path / "run.html").as_uri())
    assert heard == [tab.url]
    return tab


async def test_a_thousand_turns_open_and_link_without_scripts(browser, tmp_path):
    tab = await visit(browser, tmp_path, html.page(await long_run(1000)), java_script_enabled=False)
    turn, result = tab.locator("#run-001500-model-1"), tab.locator("#run-001499-tool-1")
    await expect(turn).to_be_hidden()
    await tab.locator("details", has=turn).locator("summary").click()
    await turn.get_by_text("See it whole").click()
    await expect(result).to_be_in_viewport()
    await expect(result).to_contain_text("end of 749.")


@BOTH_BROWSERS
async def test_the_verdict_a_bar_and_an_approval_each_lead_to_their_step(tab):
    await tab.goto("examples/agents/10_context_economy/")
    run = tab.locator(".sr-run").first
    await expect(run.locator(".sr-verdict")).to_contain_text(re.compile("cost most.*of read_log"))
    await run.locator(".sr-verdict a").click()
    await expect(run.locator("[open] > summary")).to_contain_text(re.compile(r"turn 2.* in .*0\.0"))
    await expect(run.locator("[open] .sr-said:has(.sr-new)")).to_contain_text(["Call", "Result"])
    await run.locator(".sr-chart").first.locator("svg a").last.click()
    await expect(run.locator("[open] > summary", has_text="turn 3")).to_be_in_viewport()

    await tab.goto("examples/guarantees/03_an_approval_from_another_process/")
    await run.locator(".sr-shortcuts", has_text="Approvals").get_by_role("link").first.click()
    await expect(run.locator("[open] > summary", has_text="approval")).to_be_in_viewport()


async def test_hostile_text_does_nothing_even_with_no_policy(browser, tmp_path):
    view = html.fragment(await hostile(MemoryCheckpointer()))
    tab = await visit(browser, tmp_path, f"<title>calm</title>{view}")
    assert await tab.title() == "calm"
    assert await tab.locator("body > *").count() == 1
    await expect(tab.locator("details[open]")).to_contain_text("<script>")


@pytest.mark.parametrize("language", ["en", "es"])
async def test_nothing_sticks_out_on_a_phone(browser, tmp_path, language):
    text = html.page(await incident(), language=language).replace("<details", "<details open")
    tab = await visit(browser, tmp_path, text, viewport={"width": 320, "height": 640})
    edges = "all => Math.max(...all.map(each => each.getBoundingClientRect().right))"
    assert await tab.locator(".sr-run *").evaluate_all(edges) <= 320


async def test_a_page_follows_the_system_and_a_fragment_its_site(browser, tmp_path):
    run, light, dark = await incident(), "rgb(255, 255, 255)", "rgb(19, 31, 36)"
    site = f"<style>{html.stylesheet()}</style><body data-md-color-scheme="
    for text, system, colour in (
        (html.page(run), "light", light),
        (html.page(run), "dark", dark),
        (f"{site}default>{html.fragment(run)}", "dark", light),
        (f"{site}slate>{html.fragment(run)}", "light", dark),
    ):
        tab = await visit(browser, tmp_path, text, color_scheme=system)
        await expect(tab.locator(".sr-run")).to_have_css("background-color", colour)
