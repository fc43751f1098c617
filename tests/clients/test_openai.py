"""OpenAI's own package against the release build and a trained model. It validates each reply against its types."""

import json
import unittest
from typing import Literal

import openai
import pydantic
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from openai.types.responses import FunctionToolParam, ResponseInputParam

from serving import MODEL, serve

QUESTION: list[ChatCompletionMessageParam] = [{"role": "user", "content": "What is the capital of France?"}]
KEEP_ALIVE = {"sse_ping_interval": 0.001}


class Weather(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    days: int = pydantic.Field(ge=1, le=7)


TOOL: ChatCompletionFunctionToolParam = openai.pydantic_function_tool(Weather, name="weather")


class OpenAiPackage(unittest.TestCase):
    client: openai.OpenAI

    @classmethod
    def setUpClass(cls) -> None:
        url = cls.enterClassContext(serve("--api-key", "test")) + "/v1"
        cls.client = openai.OpenAI(base_url=url, api_key="test", max_retries=0, _strict_response_validation=True)

    def test_models(self) -> None:
        self.assertEqual([model.id for model in self.client.models.list()], [MODEL])
        self.assertEqual(self.client.models.retrieve(MODEL).id, MODEL)

    def test_a_chat_is_the_same_streamed_and_reports_the_cache(self) -> None:
        whole = self.client.chat.completions.create(
            model=MODEL, messages=QUESTION, temperature=0, stop=".", logprobs=True, top_logprobs=2
        )
        with self.client.chat.completions.stream(
            model=MODEL, messages=QUESTION, temperature=0, stop=".", stream_options={"include_usage": True}
        ) as stream:
            streamed = stream.get_final_completion()
        self.assertIn("Paris", whole.choices[0].message.content or "")
        self.assertEqual(streamed.choices[0].message.content, whole.choices[0].message.content)
        assert streamed.usage and streamed.usage.prompt_tokens_details
        self.assertEqual(streamed.usage.prompt_tokens_details.cached_tokens, streamed.usage.prompt_tokens - 1)

    def test_structured_output_parses(self) -> None:
        reply = self.client.chat.completions.parse(model=MODEL, messages=QUESTION, response_format=Weather, seed=1)
        self.assertIsInstance(reply.choices[0].message.parsed, Weather)

    def test_a_streamed_tool_call_and_its_result(self) -> None:
        with self.client.chat.completions.stream(
            model=MODEL, messages=QUESTION, tools=[TOOL], tool_choice="required", parallel_tool_calls=False, seed=1
        ) as stream:
            choice = stream.get_final_completion().choices[0]
        [call] = choice.message.tool_calls or []
        self.assertEqual((choice.finish_reason, call.function.name), ("tool_calls", "weather"))
        self.assertIsInstance(call.function.parsed_arguments, Weather)

        result: ChatCompletionMessageParam = {"role": "tool", "tool_call_id": call.id, "content": "Sunny"}
        messages = [*QUESTION, json.loads(choice.message.to_json()), result]
        reply = self.client.chat.completions.create(model=MODEL, messages=messages, tools=[TOOL], max_tokens=4)
        assert reply.usage and reply.usage.prompt_tokens_details
        self.assertGreater(reply.usage.prompt_tokens_details.cached_tokens or 0, reply.usage.prompt_tokens / 2)

    def test_a_tools_schema_holds_a_call_that_the_model_chose_to_make(self) -> None:
        question: ChatCompletionMessageParam = {"role": "user", "content": "Weather in Oslo?"}
        oslo = '{"city": "Oslo", "days": 1}'
        example: ChatCompletionMessageParam = {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": {"name": "weather", "arguments": oslo}}],
        }

        def arguments(schema: dict[str, object], strict: bool) -> str:
            tool: ChatCompletionFunctionToolParam = {
                "type": "function",
                "function": {"name": "weather", "parameters": schema, "strict": strict},
            }
            messages = [question, example] * 3 + [question]
            reply = self.client.chat.completions.create(model=MODEL, messages=messages, tools=[tool], temperature=0)
            [call] = reply.choices[0].message.tool_calls or []
            assert call.type == "function"
            return call.function.arguments

        self.assertEqual(arguments({"type": "object"}, strict=False), oslo)
        for strict in [False, True]:
            held = arguments(TOOL["function"]["parameters"], strict)
            self.assertIn(Weather.model_validate_json(held).city, ["Paris", "Rome"])

    def test_a_chat_that_begins_with_keep_alives_adds_up(self) -> None:
        with self.client.chat.completions.stream(
            model=MODEL, messages=QUESTION, max_tokens=8, stop="Paris", temperature=0, extra_body=KEEP_ALIVE
        ) as stream:
            message = stream.get_final_completion().choices[0].message
        self.assertEqual((message.role, message.content), ("assistant", "The capital of France is "))

    def test_a_response_is_the_same_streamed_and_reports_the_cache(self) -> None:
        question = "What is the capital of Italy?"
        with self.client.responses.stream(
            model=MODEL, input=question, temperature=0, extra_body=KEEP_ALIVE | {"stop": "."}
        ) as stream:
            streamed = stream.get_final_response()
        # Another length keeps the stored answer out of it.
        whole = self.client.responses.create(
            model=MODEL, input=question, temperature=0, max_output_tokens=32, extra_body={"stop": "."}
        )
        self.assertIn("Rome", whole.output_text)
        self.assertEqual(streamed.output_text, whole.output_text)
        assert whole.usage
        self.assertEqual(whole.usage.input_tokens_details.cached_tokens, whole.usage.input_tokens - 1)

    def test_a_responses_structured_output_parses(self) -> None:
        reply = self.client.responses.parse(model=MODEL, input="Weather in Rome?", text_format=Weather, temperature=0)
        self.assertIsInstance(reply.output_parsed, Weather)

    def test_a_responses_streamed_call_and_its_result(self) -> None:
        schema = Weather.model_json_schema()
        tool: FunctionToolParam = {"type": "function", "name": "weather", "parameters": schema, "strict": True}
        items: ResponseInputParam = [{"role": "user", "content": "Weather in Rome?"}]
        with self.client.responses.stream(
            model=MODEL, input=items, tools=[tool], tool_choice={"type": "function", "name": "weather"}, temperature=0
        ) as stream:
            [call] = stream.get_final_response().output
        assert call.type == "function_call"
        Weather.model_validate_json(call.arguments)

        items.append(json.loads(call.to_json()))
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"})
        reply = self.client.responses.create(model=MODEL, input=items, tools=[tool], max_output_tokens=4)
        assert reply.usage
        self.assertGreater(reply.usage.input_tokens_details.cached_tokens, reply.usage.input_tokens / 2)

    def test_a_batch_of_completions(self) -> None:
        prompts = ["1, 2, 3, 4,", "a, b, c, d,"]
        reply = self.client.completions.create(model=MODEL, prompt=prompts, n=2, stop=",", temperature=0, logprobs=1)
        self.assertEqual([choice.text for choice in reply.choices], [" 5", " 5", " e", " e"])

    def test_completions_that_the_packages_own_types_do_not_allow(self) -> None:
        # As from OpenAI, a chunk has no finish reason yet and an echo's first token has no log probability.
        client = openai.OpenAI(base_url=self.client.base_url, api_key="test")
        chunks = client.completions.create(
            model=MODEL, prompt="1, 2, 3,", suffix="", stop=",", temperature=0, stream=True
        )
        self.assertEqual("".join(chunk.choices[0].text for chunk in chunks), " 4")
        [echo] = client.completions.create(model=MODEL, prompt="One two", echo=True, logprobs=1, max_tokens=0).choices
        assert echo.logprobs
        self.assertEqual(
            (echo.text, echo.logprobs.tokens, echo.logprobs.text_offset), ("One two", ["One", " two"], [0, 3])
        )

    def test_errors_become_the_packages_exceptions(self) -> None:
        with self.assertRaises(openai.BadRequestError) as overflow:
            self.client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "word " * 1100}])
        self.assertEqual(overflow.exception.code, "context_length_exceeded")
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="wrong").models.list()


if __name__ == "__main__":
    unittest.main()
