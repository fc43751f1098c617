"""The dashboard and the benchmark's page in headless Chromium, and /metrics in Prometheus's own parser."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, Route, expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from serving import MODEL, PROGRAM, VARIABLES, serve

MARKUP = "<img src=x onerror=alert(1)>"
MODEL_NAME = f'{MARKUP} "quoted" \\'
SECOND_NAME = "second & last"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MILLISECONDS = 120_000
DATA = "**/dashboard/data/*"


class InBrowser(unittest.TestCase):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        if chromium is None:
            raise RuntimeError("install chromium, or name the program in CHROMIUM")
        playwright = cls.enterClassContext(sync_playwright())
        # Chromium cannot use its sandbox as root.
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS, chromium_sandbox=not is_root)
        cls.browser = cls.enterClassContext(browser)
        expect.set_options(timeout=PATIENCE_MILLISECONDS)

    def setUp(self) -> None:
        self.faults: list[str] = []

    def tearDown(self) -> None:
        self.assertEqual(self.faults, [])

    def note_fault(self, text: str, is_fault: bool) -> None:
        if is_fault:
            self.faults.append(text)

    def open(self, url: str) -> Page:
        page = self.enterContext(self.browser.new_page(base_url=url))
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("dialog", lambda dialog: self.faults.append(dialog.message))
        page.on("console", lambda line: self.note_fault(line.text, not re.search("status of (401|502)", line.text)))
        page.on("request", lambda request: self.note_fault(request.url, not request.url.startswith(url)))
        page.goto(url)
        return page


class Dashboard(InBrowser):
    """Each test has a key, and so a history, of its own."""

    url: str

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        keys = ",".join(["spare", *unittest.defaultTestLoader.getTestCaseNames(cls)])
        models = ["--alias", MODEL_NAME, "--model", MODEL, "--alias", SECOND_NAME]
        cls.url = cls.enterClassContext(serve("--api-key", keys, *models))

    def setUp(self) -> None:
        super().setUp()
        self.key = self.id().split(".")[-1]
        self.headers = {"Authorization": f"Bearer {self.key}"}
        self.page = self.open(self.url)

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

    def test_a_key_can_be_forgotten_and_another_given(self) -> None:
        self.infill("a = 1\nb =")
        self.sign_in(self.key)
        expect(self.page.locator("#requests li")).to_have_count(1)
        self.page.get_by_role("button", name="Forget key").click()
        expect(self.page.get_by_role("status")).to_have_text("Locked")
        expect(self.page.locator("#requests li")).to_have_count(0)
        self.assertEqual(self.page.evaluate("sessionStorage.length"), 0)
        self.sign_in("spare")
        expect(self.page.get_by_text("None yet")).to_be_visible()

    def test_it_notices_a_server_that_hangs_or_locks_and_recovers(self) -> None:
        self.sign_in(self.key)
        status = self.page.get_by_role("status")
        expect(status).to_have_text("Live")
        self.page.route(DATA, lambda _: None)
        expect(status).to_have_text("No answer from the server")
        self.page.route(DATA, lambda route: route.fulfill(status=401))
        expect(status).to_have_text("Locked")
        self.page.unroute(DATA)
        expect(status).to_have_text("Live")
        expect(self.page.locator("main")).to_be_visible()

    def test_the_place_of_a_miss_is_whole_at_any_width(self) -> None:
        self.sign_in(self.key)
        path = "crates/" + "a_long_name_" * 10 + ".py"
        for value in ["one", "two"]:
            self.infill(f"a = 1\nb = {value}\nc =", path=path)
        place = self.page.locator("#requests li").first.locator(".place")
        expect(place).to_contain_text(f"at {path}, line 2")
        for width in [1280, 1024, 390]:
            self.page.set_viewport_size({"width": width, "height": 800})
            for box in [place, self.page.locator("#requests")]:
                self.assertTrue(box.evaluate("box => box.clientWidth > 0 && box.scrollWidth <= box.clientWidth"), width)

    def test_reasons_and_sources_are_given_in_words(self) -> None:
        self.sign_in(self.key)
        timings = [self.infill(f"a = 1\nb = {value}\nc =")["timings"] for value in ["one", "two"]][1]
        self.infill("d =", cache_prompt=False)
        rows = self.page.locator("#requests li")
        expect(rows.locator(".reason")).to_have_text(["bypassed", "changed", "cold"])
        sources = f"{timings['cache_n']} from RAM, {timings['prompt_n']} computed"
        expect(rows.nth(1).locator(".sources")).to_have_text(sources)
        expect(rows.first.locator(".reason")).to_have_attribute("title", re.compile("turned the cache off"))
        expect(self.page.locator("#tiers h2").nth(1)).to_have_attribute("title", re.compile("Whole replies"))
        reasons = re.findall(r'Self::\w+(?:\(_\))? => "(\w+)"', Path("crates/engine/src/reply.rs").read_text())
        self.assertIn("cold", reasons)
        explained = self.page.locator("#glossary dt").all_inner_texts()
        self.assertLessEqual({"answers", *(reason.replace("_", " ") for reason in reasons)}, set(explained))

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


def write_model_with_markers(folder: Path) -> None:
    """The trained model, with three of its spare tokens renamed to the fill-in-the-middle markers."""
    original = Path(subprocess.check_output([PROGRAM, "pull", MODEL], env=VARIABLES, text=True).strip())
    for file in original.iterdir():
        if file.name != "tokenizer.json":
            (folder / file.name).symlink_to(file)
    tokenizer = (original / "tokenizer.json").read_text()
    for spare, marker in {"start": "prefix", "comment": "suffix", "closed": "middle"}.items():
        tokenizer = tokenizer.replace(f"<issue_{spare}>", f"<|fim_{marker}|>")
    (folder / "tokenizer.json").write_text(tokenizer)


class Editor(InBrowser):
    """The model never learned its markers, so fixed text takes the place of its tokens in the server's replies."""

    SUGGESTION = "1\nb = 2\nc = 3"
    url: str

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        write_model_with_markers(Path(folder))
        cls.url = cls.enterClassContext(serve(model=folder))

    def setUp(self) -> None:
        super().setUp()
        self.page = self.open(self.url)
        self.code, self.ghost = self.page.get_by_label("Code"), self.page.locator("#mirror ins")
        self.prefixes: list[str] = []
        self.page.route("**/infill", lambda route: self.answer(route))
        self.addCleanup(self.page.unroute_all, behavior="ignoreErrors")

    def answer(self, route: Route, keep_alive: str = "") -> None:
        request = json.loads(route.request.post_data or "")
        self.prefixes.append(request["input_prefix"])
        last = route.fetch(post_data={**request, "n_predict": 1}).text().split("\n\n")[-2]
        pieces = [f"data: {json.dumps({'content': line})}" for line in self.SUGGESTION.splitlines(keepends=True)]
        route.fulfill(body="".join(f"{keep_alive}{event}\n\n" for event in [*pieces, last]))

    def wait_for_suggestion(self) -> None:
        expect(self.ghost).to_have_text(self.SUGGESTION)
        expect(self.page.get_by_text("Working…")).to_be_hidden()

    def start_with(self, before: str, after: str = "") -> None:
        script = "(code, [text, at]) => { code.value = text; code.setSelectionRange(at, at) }"
        expect(self.code).to_be_visible()
        self.code.evaluate(script, [before + after, len(before)])
        self.code.focus()

    def click_after(self, word: str) -> None:
        """Clicks where the word is drawn."""
        script = """(mirror, word) => {
            const node = [...mirror.childNodes].find(node => node.data?.includes(word)), range = new Range();
            range.setStart(node, node.data.indexOf(word));
            range.setEnd(node, node.data.indexOf(word) + word.length);
            const box = range.getBoundingClientRect();
            return [box.right, box.top + box.height / 2];
        }"""
        self.code.scroll_into_view_if_needed()
        self.page.mouse.click(*self.page.locator("#mirror").evaluate(script, word))

    def test_the_model_fills_the_middle(self) -> None:
        reply = self.page.request.post("/infill", data={"input_prefix": "a", "input_suffix": "z", "n_predict": 1})
        self.assertIn("<|fim_suffix|>z<|fim_middle|>", reply.json()["prompt"])

    def test_a_click_a_tab_and_an_enter_send_one_request_each(self) -> None:
        self.click_after("self.hits")
        self.wait_for_suggestion()
        for key in ["Tab", "Enter"]:
            self.page.keyboard.press(key)
            self.wait_for_suggestion()
        clicked = self.code.input_value().partition("self.hits")[0] + "self.hits"
        self.assertEqual(self.prefixes, [clicked, clicked + self.SUGGESTION, f"{clicked}{self.SUGGESTION}\n"])

    def test_a_click_under_a_suggestion_of_several_lines_lands_on_its_line(self) -> None:
        self.start_with("a = ", "".join(f"\nline{number}" for number in range(10)))
        self.wait_for_suggestion()
        self.click_after("line6")
        self.page.keyboard.type("!")
        expect(self.code).to_have_value(re.compile("line6!"))

    def test_the_caret_stays_in_sight_at_the_bottom(self) -> None:
        self.page.route("**/infill", lambda _: None)
        self.start_with("x\n" * 20)
        for _ in range(15):
            self.page.keyboard.press("Enter")
        self.page.keyboard.type("return")
        expect(self.page.locator("#mirror .keyword")).to_be_in_viewport(ratio=1)
        self.assertEqual(self.code.evaluate("code => code.scrollTop"), 0)

    def test_tab_only_accepts_and_leaves_only_after_escape(self) -> None:
        self.start_with("a = ")
        self.wait_for_suggestion()
        self.page.route("**/infill", lambda _: None)
        for _ in range(3):
            self.page.keyboard.press("Tab")
            expect(self.code).to_be_focused()
            expect(self.code).to_have_value(f"a = {self.SUGGESTION}")
        self.page.keyboard.press("Escape")
        self.page.keyboard.press("Tab")
        expect(self.code).not_to_be_focused()

    def test_a_slow_suggestion_shows_work_and_survives_keep_alives(self) -> None:
        held: list[Route] = []
        self.page.route("**/infill", lambda route: held.append(route))
        with self.page.expect_request("**/infill"):
            self.start_with("a = ")
        expect(self.page.get_by_text("Working…")).to_be_visible()
        self.answer(held[0], keep_alive=":\n\n")
        self.wait_for_suggestion()
        expect(self.page.locator("#outcome")).to_contain_text("first token in")

    def test_a_refusal_without_json_is_named_by_its_status(self) -> None:
        self.page.route("**/infill", lambda route: route.fulfill(status=502))
        self.start_with("a = ")
        expect(self.page.locator("#outcome")).to_have_text("No suggestion: the server answered with status 502")


class OtherPages(InBrowser):
    def setUp(self) -> None:
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_second_machine_shows_the_shared_tier(self) -> None:
        key = self.folder / "team.key"
        key.write_text(os.urandom(32).hex())
        prompt = "".join(f"value_{number} = {number}\n" for number in range(12))
        for last_line, source in [("a =", r"^\d+ computed$"), ("b =", r"^\d+ from shared, \d+ computed$")]:
            shared = ["--shared-cache", self.folder.as_uri(), "--shared-cache-key-file", str(key)]
            with serve(*shared, "--max-wait-ms", str(PATIENCE_MILLISECONDS)) as url, self.open(url) as page:
                page.request.post("/completion", data={"prompt": prompt + last_line, "n_predict": 1})
                expect(page.locator("#requests .sources")).to_have_text(re.compile(source))

    def test_the_benchmarks_page_leads_with_the_time_saved_on_a_phone(self) -> None:
        (self.folder / "values.py").write_text("".join(f"value_{number} = {number}\n" for number in range(12)))
        html = self.folder / "savings.html"
        command = [PROGRAM, "bench", "savings", "--model", MODEL, "--workload", "typing", "--keystrokes", "3", "--json"]
        report = subprocess.check_output([*command, "--repo", str(self.folder), "--html", str(html)], env=VARIABLES)
        off, on = (figures["seconds"] for figures in json.loads(report)["workloads"][0]["passes"])
        page = self.open(html.as_uri())
        page.set_viewport_size({"width": 390, "height": 600})
        saved = f"{abs(off - on) / off:.1%} {'more' if on > off else 'less'} time"
        expect(page.get_by_text(saved)).to_be_in_viewport(ratio=1)
        text = page.locator("body").inner_text()
        self.assertLess(text.index(saved), text.index("skipped"))
        # Nothing reaches past the edge, and no text is in a picture that shrinks.
        edges = page.locator("body *").evaluate_all("all => all.map(node => node.getBoundingClientRect().right)")
        self.assertLessEqual(max(edges), 390)
        expect(page.locator("svg text")).to_have_count(0)


if __name__ == "__main__":
    unittest.main()
