"""Anthropic's own package against the release build and a trained model. It validates each reply against its types."""

import unittest
from typing import Literal

import anthropic
import pydantic
from anthropic.types import MessageParam, ToolParam

from serving import MODEL, serve

QUESTION: list[MessageParam] = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"temperature": 0}


class Weather(pydantic.BaseModel, extra="forbid"):
    city: Literal["Paris", "Rome"]
    is_metric: bool


TOOL: ToolParam = {"name": "weather", "input_schema": Weather.model_json_schema()}


class AnthropicPackage(unittest.TestCase):
    client: anthropic.Anthropic

    @classmethod
    def setUpClass(cls) -> None:
        url = cls.enterClassContext(serve("--api-key", "test"))
        cls.client = anthropic.Anthropic(base_url=url, api_key="test", max_retries=0, _strict_response_validation=True)

    def test_a_message_is_the_same_streamed_and_reports_the_cache(self) -> None:
        whole = self.client.messages.create(
            model=MODEL, messages=QUESTION, max_tokens=32, stop_sequences=["."], extra_body=GREEDY
        )
        # Another length keeps the stored answer out of it, and the stream begins with keep-alives.
        with self.client.messages.stream(
            model=MODEL,
            messages=QUESTION,
            max_tokens=33,
            stop_sequences=["."],
            extra_body=GREEDY | {"sse_ping_interval": 0.001},
        ) as stream:
            streamed, text = stream.get_final_message(), stream.get_final_text()
        self.assertIn("Paris", text)
        self.assertEqual([block.text for block in whole.content if block.type == "text"], [text])
        self.assertEqual((streamed.stop_reason, streamed.stop_sequence), ("stop_sequence", "."))
        prompt = self.client.messages.count_tokens(model=MODEL, messages=QUESTION).input_tokens
        self.assertEqual((streamed.usage.input_tokens, streamed.usage.cache_read_input_tokens), (1, prompt - 1))

    def test_structured_output_parses(self) -> None:
        reply = self.client.messages.parse(
            model=MODEL, messages=QUESTION, max_tokens=64, output_format=Weather, extra_body=GREEDY
        )
        self.assertIsInstance(reply.parsed_output, Weather)

    def test_a_streamed_tool_call_and_its_result(self) -> None:
        with self.client.messages.stream(
            model=MODEL,
            messages=QUESTION,
            max_tokens=64,
            tools=[TOOL],
            tool_choice={"type": "tool", "name": "weather"},
            extra_body=GREEDY,
        ) as stream:
            message = stream.get_final_message()
        [call] = message.content
        assert call.type == "tool_use"
        self.assertEqual((message.stop_reason, call.name), ("tool_use", "weather"))
        Weather.model_validate(call.input)

        result: MessageParam = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"}],
        }
        turn: MessageParam = {"role": "assistant", "content": message.content}
        reply = self.client.messages.create(model=MODEL, messages=[*QUESTION, turn, result], tools=[TOOL], max_tokens=4)
        self.assertGreater(reply.usage.cache_read_input_tokens or 0, reply.usage.input_tokens)

    def test_errors_become_the_packages_exceptions(self) -> None:
        long: MessageParam = {"role": "user", "content": "word " * 1100}
        with self.assertRaisesRegex(anthropic.BadRequestError, r"prompt is too long: \d+ tokens > 1024 maximum"):
            self.client.messages.create(model=MODEL, messages=[long], max_tokens=1, stream=True)
        with self.assertRaises(anthropic.AuthenticationError):
            self.client.with_options(api_key="wrong").messages.count_tokens(model=MODEL, messages=QUESTION)


if __name__ == "__main__":
    unittest.main()
