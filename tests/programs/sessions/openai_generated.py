"""Runs a random OpenAI agent for each seed from the first argument up to the second, into chats.db."""

import asyncio
import contextlib
import itertools
import random
import sys

from agents import (
    Agent,
    AgentsException,
    GuardrailFunctionOutput,
    MaxTurnsExceeded,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    Usage,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.extensions.memory import AdvancedSQLiteSession
from agents.testing import ModelStep, ScriptedModel, function_call
from agents.tool_context import ToolContext
from openai_parts import let_time_pass, message
from truth import Truth, write

OPTIONS = (
    *("handoffs", "nested history", "filtered history", "streamed", "input guardrail", "output guardrail"),
    *("tool guardrails", "error handler", "unknown tools are answered", "plain session"),
)
STOPPED = "no recorded outcome"


class World:
    def __init__(self, seed):
        self.name = f"seed-{seed}"
        self.random = random.Random(seed)
        self.truth = Truth()
        self.options = {option for option in OPTIONS if self.random.random() < 0.35}
        self.truth.features.update(self.options)
        self.numbers = itertools.count(1)
        self.batch = {}  # the tools that the last reply asked for, by the call's id
        self.after = "user"  # the last thing that is stored before the last reply
        self.spent = [0, 0]  # in this turn
        self.stored = [0, 0]  # of that
        self.budget = 0

    def chance(self, feature, share):
        is_met = self.random.random() < share
        self.truth.features[feature] += is_met
        return is_met

    def text(self, kind):
        return f"{kind} {next(self.numbers)}."

    def model(self, reply):
        def respond(call):
            output = reply()
            given, made = self.random.randrange(50, 900), self.random.randrange(1, 50)
            self.spent = [self.spent[0] + given, self.spent[1] + made]
            usage = Usage(requests=1, input_tokens=given, output_tokens=made, total_tokens=given + made)
            return ModelStep(output=output, usage=usage)

        return ScriptedModel([ModelStep.respond(respond)] * 30)

    def close_batch(self):
        """The SDK stores a reply together with its results, before it calls the model again."""
        handoffs = [name for name in self.batch.values() if name.startswith("transfer")]
        if handoffs and handoffs[0] != "transfer_to_front" and "filtered history" in self.options:
            self.truth.may_lack += self.batch
        elif self.batch:
            self.after = "handoff" if handoffs else "result"
        self.batch = {}

    def reply(self, targets, can_pause):
        self.close_batch()
        if self.chance("model raises", 0.05):
            raise ConnectionError("the provider is down")
        if self.budget <= 0 or self.random.random() < 0.3:
            return [message(f"msg_{next(self.numbers)}", self.text("Answer"))]
        self.budget -= 1
        names = ["look", "look", "look", "refuse", "crash", "slow", "helper", "show", "invented", "fatal"]
        names += ["refund"] * can_pause
        names = [*names, *(f"transfer_to_{target}" for target in targets * 3)]
        return [self.call(self.random.choice(names)) for _ in range(self.random.choice([1, 1, 2, 3]))]

    def call(self, name):
        self.truth.features[name] += 1
        id_ = f"call_{next(self.numbers)}"
        arguments = {"order": f"A-{next(self.numbers)}"}
        outcome = "error" if name in ("invented", "slow") else "unanswered"
        if name.startswith("transfer"):
            arguments = {}
            outcome = "error" if any(other.startswith("transfer") for other in self.batch.values()) else "ok"
        elif name == "helper":
            arguments, outcome = {"input": "Help."}, "ok"
        elif name == "look" and self.chance("broken arguments", 0.1):
            arguments, outcome = '{"order": ', "error"
        self.batch[id_] = name
        self.truth.calls[id_] = outcome
        return function_call(name, arguments, call_id=id_)

    def tools(self):
        def ran(context, outcome):
            self.truth.calls[context.tool_call_id] = outcome

        @tool_input_guardrail
        def forbid(data):
            if "tool guardrails" in self.options and self.chance("call forbidden", 0.3):
                ran(data.context, "error")
                return ToolGuardrailFunctionOutput.reject_content("Error: that order is not yours")
            return ToolGuardrailFunctionOutput.allow()

        @tool_output_guardrail
        def hide(data):
            is_good = self.truth.calls[data.context.tool_call_id] == "ok"
            if is_good and "tool guardrails" in self.options and self.chance("result replaced", 0.3):
                return ToolGuardrailFunctionOutput.reject_content("(hidden)")
            return ToolGuardrailFunctionOutput.allow()

        @function_tool(tool_input_guardrails=[forbid], tool_output_guardrails=[hide])
        async def look(context: ToolContext, order: str):
            ran(context, "ok")
            return f"{order}: the last error was in May"

        @function_tool
        async def refuse(context: ToolContext, order: str):
            ran(context, "error")
            return '{"error": "closed"}'

        async def crash(context: ToolContext, order: str):
            ran(context, "error")
            raise ValueError(f"no such order as {order}")

        @function_tool(timeout=0.001)
        async def slow(context: ToolContext, order: str):
            await asyncio.Event().wait()

        @function_tool(needs_approval=True)
        async def refund(context: ToolContext, order: str):
            ran(context, "ok")
            return "paid"

        @function_tool
        async def show(context: ToolContext, order: str):
            ran(context, "ok")
            return f"shown {order}"

        inner = Agent("helper", model=self.model(lambda: [message("msg_inner", self.text("Advice"))]))
        fatal = function_tool(crash, name_override="fatal", failure_error_function=None)
        return [look, refuse, function_tool(crash), fatal, slow, refund, show, inner.as_tool("helper", "Helps.")]

    def agent(self, name, targets):
        def trips(option):
            is_tripped = option in self.options and self.chance(f"{option} trips", 0.25)
            return GuardrailFunctionOutput(None, tripwire_triggered=is_tripped)

        stops_at_show = self.random.random() < 0.5
        is_guarded = "output guardrail" in self.options
        # With the first two, the SDK stores nothing of a reply that waits. With a filter, not what came of it.
        can_pause = not (stops_at_show and is_guarded) and not (targets and "filtered history" in self.options)
        return Agent(
            name,
            model=self.model(lambda: self.reply(targets, can_pause)),
            tools=self.tools(),
            tool_use_behavior={"stop_at_tool_names": ["show"]} if stops_at_show else "run_llm_again",
            input_guardrails=[input_guardrail(run_in_parallel=False)(lambda *_: trips("input guardrail"))],
            output_guardrails=[output_guardrail(lambda *_: trips("output guardrail"))] * is_guarded,
        )

    def root(self):
        if "handoffs" not in self.options:
            return self.agent("front", [])
        front = self.agent("front", ["billing", "support"])
        others = [self.agent(name, ["front"]) for name in ("billing", "support")]
        only = remove_all_tools if "filtered history" in self.options else None
        front.handoffs = [handoff(other, input_filter=only) for other in others]
        for other in others:
            other.handoffs = [front]
        return front

    async def result_of(self, given):
        def apologise(data):
            self.close_batch()
            # After a handoff, nothing shows that the next agent's model did not write this.
            self.is_handled = self.after == "result"
            self.truth.untold += not self.is_handled
            return self.text("Sorry")

        answers_unknown = "unknown tools are answered" in self.options
        config = RunConfig(
            nest_handoff_history="nested history" in self.options,
            tool_not_found_behavior="return_error_to_model" if answers_unknown else "raise_error",
        )
        handlers = {"max_turns": apologise} if "error handler" in self.options else None
        options = {"session": self.session, "run_config": config, "error_handlers": handlers, "max_turns": self.limit}
        if "streamed" not in self.options:
            return await Runner.run(self.front, given, **options)
        result = Runner.run_streamed(self.front, given, **options)
        async for _ in result.stream_events():
            pass
        return result

    async def run(self, given, *, is_resumed=False):
        """Gives the result, if the run did not raise."""
        truth = self.truth
        self.is_handled = False
        paused = dict(self.batch) if is_resumed else {}
        try:
            result = await self.result_of(given)
        except (AgentsException, ConnectionError) as error:
            self.break_off(error, paused)
            return None
        if self.keeps_usage:
            await self.session.store_run_usage(result)
            truth.tokens = [truth.tokens[side] + self.spent[side] - self.stored[side] for side in (0, 1)]
            self.stored = list(self.spent)
        truth.status = "interrupted" if result.interruptions else "failed" if self.is_handled else "finished"
        truth.raised += self.is_handled
        if self.batch and not result.interruptions:
            truth.result = result.final_output
            truth.status = "finished" if self.keeps_usage else STOPPED
            truth.untold += not self.keeps_usage
        else:
            truth.got = result.final_output
        return result

    def break_off(self, error, paused):
        truth = self.truth
        truth.features[type(error).__name__] += 1
        if isinstance(error, OutputGuardrailTripwireTriggered) and self.batch:
            truth.calls |= dict.fromkeys(self.batch, "unknown")
            truth.status = "failed"
            truth.raised += 1
            return
        if isinstance(error, MaxTurnsExceeded):
            self.close_batch()
        if self.batch and self.batch == paused:
            truth.status = "interrupted"
            return
        if self.batch:  # only those of its calls that had ended are stored
            truth.may_lack += self.batch
            self.after = "result"
        truth.status = STOPPED
        truth.stopped += self.after != "result"
        truth.may_have_stopped += self.after == "result"

    async def turn(self):
        truth = self.truth
        said = [self.text("Question") for _ in range(1 + self.chance("two messages", 0.15))]
        truth.said += said
        truth.got = truth.result = None
        self.budget = 4
        self.limit = 2 if self.chance("limit", 0.2) else 10
        self.batch, self.after, self.spent, self.stored = {}, "user", [0, 0], [0, 0]
        result = await self.run([{"role": "user", "content": text} for text in said])
        let_time_pass(self.name)
        while result and result.interruptions:
            if not self.chance("resumed", 0.8):  # a handoff waits for the calls beside it
                truth.calls |= {id_: "unanswered" for id_, name in self.batch.items() if name.startswith("transfer")}
                break
            state = result.to_state()
            for item in result.interruptions:
                if self.chance("approved", 0.6):
                    state.approve(item)
                else:
                    state.reject(item)
                    truth.calls[item.call_id] = "declined"
            result = await self.run(state, is_resumed=True)
            let_time_pass(self.name)

    async def play(self):
        self.front = self.root()
        self.keeps_usage = "plain session" not in self.options
        if self.keeps_usage:
            self.session = AdvancedSQLiteSession(session_id=self.name, db_path="chats.db", create_tables=True)
        else:
            self.session = SQLiteSession(self.name, "chats.db")
        with contextlib.closing(self.session):
            for turn in range(self.random.randint(1, 3)):
                before, kept = self.truth.copy(), len(await self.session.get_items())
                if self.truth.status == "interrupted":  # and the user goes on without an answer
                    self.truth.stopped += sum(self.truth.calls[id_] == "unanswered" for id_ in self.batch)
                batch = self.batch
                await self.turn()
                if turn and self.chance("turn removed", 0.15):
                    for _ in range(len(await self.session.get_items()) - kept):
                        await self.session.pop_item()
                    before.features = self.truth.features
                    self.truth, self.batch = before, batch
        return self.name, self.truth


async def main(first, end):
    AdvancedSQLiteSession(session_id="", db_path="chats.db", create_tables=True).close()
    write(dict([await World(seed).play() for seed in range(first, end)]))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
