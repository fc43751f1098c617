"""The dashboard in headless Chromium, and /metrics in Prometheus's own parser."""

import os
import re
import shutil
import unittest
from typing import Any

from playwright.sync_api import Browser, expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from serving import MODEL, serve

MARKUP = "<img src=x onerror=alert(1)>"
MODEL_NAME = f'{MARKUP} "quoted" \\'
SECOND_NAME = "second & last"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MILLISECONDS = 120_000


class Dashboard(unittest.TestCase):
    """Each test has a key, and so a history, of its own."""

    url: str
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        if chromium is None:
            raise RuntimeError("install chromium, or name the program in CHROMIUM")
        keys = ",".join(unittest.defaultTestLoader.getTestCaseNames(cls))
        models = ["--alias", MODEL_NAME, "--model", MODEL, "--alias", SECOND_NAME]
        cls.url = cls.enterClassContext(serve("--api-key", keys, *models))
        playwright = cls.enterClassContext(sync_playwright())
        # Chromium cannot use its sandbox as root.
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS, chromium_sandbox=not is_root)
        cls.browser = cls.enterClassContext(browser)
        expect.set_options(timeout=PATIENCE_MILLISECONDS)

    def setUp(self) -> None:
        self.key = self.id().split(".")[-1]
        self.headers = {"Authorization": f"Bearer {self.key}"}
        self.page = self.enterContext(self.browser.new_page(base_url=self.url))
        self.page.set_default_timeout(PATIENCE_MILLISECONDS)
        self.faults: list[str] = []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("dialog", lambda dialog: self.faults.append(dialog.message))
        self.page.on("console", lambda message: self.note_fault(message.text, "status of 401" not in message.text))
        self.page.on("request", lambda request: self.note_fault(request.url, not request.url.startswith(self.url)))
        self.page.goto("/")

    def tearDown(self) -> None:
        self.assertEqual(self.faults, [])

    def note_fault(self, text: str, is_fault: bool) -> None:
        if is_fault:
            self.faults.append(text)

    def sign_in(self, key: str) -> None:
        self.page.get_by_label("API key").fill(key)
        self.page.get_by_role("button", name="Open").click()

    def infill(self, prefix: str, **fields: object) -> dict[str, Any]:
        body = {"input_prefix": prefix, "input_suffix": "", "n_predict": 2, "temperature": 0, **fields}
        response = self.page.request.post("/infill", data=body, headers=self.headers, fail_on_status_code=True)
        return dict(response.json())

    def test_it_asks_for_a_key_and_keeps_it_for_the_tab(self) -> None:
        self.sign_in("wrong")
        expect(self.page.get_by_role("alert")).to_contain_text("does not know that key")
        expect(self.page.locator("main")).to_be_hidden()
        self.sign_in(self.key)
        expect(self.page.get_by_text("None yet")).to_be_visible()
        self.page.reload()
        expect(self.page.get_by_text("None yet")).to_be_visible()

    def test_names_stay_text(self) -> None:
        self.sign_in(self.key)
        for value in ["one", "two"]:
            self.infill(f"a = 1\nb = {value}\nc =", path=MARKUP, input_extra=[{"filename": MARKUP, "text": "d = 4\n"}])
        row = self.page.locator("#requests li").first
        expect(row.locator(".place")).to_contain_text(f"at {MARKUP}, line 2")
        expect(row.locator(".parts span")).to_have_text([MARKUP, MARKUP])
        expect(self.page.locator("#server b")).to_have_text(f"{MODEL_NAME}, {SECOND_NAME}")
        self.page.get_by_label("Code").fill(MARKUP)
        expect(self.page.locator("#mirror")).to_contain_text(MARKUP)
        expect(self.page.locator("img[onerror]")).to_have_count(0)

    def test_the_policy_forbids_markup_from_strings(self) -> None:
        with self.assertRaisesRegex(Exception, "TrustedHTML"):
            self.page.evaluate("markup => { document.body.innerHTML = markup }", MARKUP)
        self.faults.clear()

    def test_the_editor_shows_a_suggestion_and_tab_accepts_it(self) -> None:
        self.sign_in(self.key)
        code = self.page.get_by_label("Code")
        code.fill("days = ['Monday', 'Tuesday',")
        expect(self.page.locator("#mirror ins")).to_contain_text("'Wednesday'")
        expect(self.page.locator("#outcome")).to_contain_text("first token in")
        expect(self.page.locator("#requests li").first).to_contain_text("trie.py")
        code.press("Tab")
        expect(code).to_have_value(re.compile(r"^days = \['Monday', 'Tuesday', 'Wednesday'"))

    def test_it_draws_what_the_replies_report_at_any_width(self) -> None:
        self.sign_in(self.key)
        text = "".join(f"value_{number} = {number}\n" for number in range(12))
        replies = [self.infill(prefix)["timings"] for prefix in [text, text.replace("value_9", "other")]]
        reused, computed = replies[1]["cache_n"], replies[1]["prompt_n"]
        expect(self.page.locator("#misses .legend li")).to_have_text(["changed1", "cold1"])
        expect(self.page.locator("#reused")).to_have_text(str(reused))
        rate = 1000 * reused // (reused + computed + replies[0]["prompt_n"]) / 10
        expect(self.page.locator("#hit-rate .figure")).to_contain_text(f"{rate:g}%")
        expect(self.page.locator("#tiers h2")).to_have_text(["RAM", "answers", "disk"])
        for width in [1280, 360]:
            self.page.set_viewport_size({"width": width, "height": 800})
            self.assertLessEqual(self.page.evaluate("document.documentElement.scrollWidth"), width)
            fills = self.page.locator("#requests li").first.locator(".fills [data-colour]")
            cool, warm = fills.evaluate_all("fills => fills.map(fill => fill.offsetWidth)")
            self.assertAlmostEqual(cool / (cool + warm), reused / (reused + computed), delta=0.01)

    def test_a_menu_shows_one_of_several_models(self) -> None:
        self.sign_in(self.key)
        self.infill("a = 1\nb =")
        expect(self.page.locator("#requests li")).to_have_count(1)
        self.page.get_by_label("Model").select_option(SECOND_NAME)
        expect(self.page.get_by_text("None yet")).to_be_visible()
        self.page.get_by_label("Code").fill("days = ['Monday',")
        expect(self.page.locator("#requests li")).to_have_count(1)
        expect(self.page.locator("#server b")).to_have_text(SECOND_NAME)
        self.page.get_by_label("Model").select_option(label="All models")
        expect(self.page.locator("#requests code")).to_have_text([f"/infill {SECOND_NAME}", f"/infill {MODEL_NAME}"])

    def test_prometheus_reads_the_metrics(self) -> None:
        tokens = sum(self.infill("a = 1\nb =")["tokens_evaluated"] for _ in range(2))
        text = self.page.request.get("/metrics", headers=self.headers).text()
        families = {family.name: family for family in text_string_to_metric_families(text)}
        self.assertEqual({family.type for family in families.values()}, {"counter", "gauge", "histogram"})
        names = {sample.labels["model"] for sample in families["skipfill_server_info"].samples}
        self.assertEqual(names, {MODEL_NAME, SECOND_NAME})
        self.assertEqual(sum(sample.value for sample in families["skipfill_prompt_tokens"].samples), tokens)


if __name__ == "__main__":
    unittest.main()
