// node write.mjs URL: the same graph and threads as write.py, on LangGraph.js.
import { AIMessage, HumanMessage, ToolMessage } from "@langchain/core/messages";
import { Annotation, Command, END, START, Send, StateGraph, interrupt, messagesStateReducer } from "@langchain/langgraph";
import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";

const TURNS = {
  plain: ["chat", "chat"], failed: ["fail"], interrupted: ["interrupt"], resumed: ["interrupt"],
  subgraph: ["sub", "sub"], sub_interrupted: ["sub_interrupt"], send: ["send"], send_failed: ["send_fail"], join: ["join"],
};
const ROUTES = { interrupt: "approve", sub: "research", sub_interrupt: "research", join: ["left", "right"] };

const list = (reducer) => Annotation({ reducer, default: () => [] });
const notes = () => list((old, added) => old.concat(added));
const plain = (...keys) => Object.fromEntries(keys.map((key) => [key, Annotation()]));
const noting = (text) => () => ({ notes: [text] });
const profile = () => ({
  name: "Ana", tier: 2, address: { city: "São Paulo" }, tags: new Set(["a"]), since: new Date(0), gone: undefined,
});

async function failAfterSiblings(message) {
  await new Promise((done) => setTimeout(done, 100));
  throw new Error(message);
}

function agent({ messages, turn }) {
  const call = { name: "lookup", args: { q: turn }, id: `call_${turn}` };
  const answered = messages.at(-1).getType() === "tool";
  const fields = answered ? { content: `answer ${turn}`, id: `a${turn}` } : { content: "", id: `c${turn}`, tool_calls: [call] };
  return { messages: [new AIMessage(fields)] };
}

async function tools({ mode, turn }) {
  if (mode === "fail") await failAfterSiblings("lookup backend is down");
  return { messages: [new ToolMessage({ content: "42", tool_call_id: `call_${turn}`, name: "lookup", id: `t${turn}` })] };
}

async function worker({ i, bad }) {
  if (bad) await failAfterSiblings(`worker ${i} failed`);
  return { notes: [`w${i}`] };
}

function afterParse({ mode }) {
  if (!mode.startsWith("send")) return ROUTES[mode] ?? "agent";
  return [0, 1, 2].map((i) => new Send("worker", { i, bad: mode === "send_fail" && i === 2 }));
}

const research = new StateGraph(Annotation.Root({ notes: notes(), ...plain("mode", "draft") }))
  .addNode("write", () => ({ draft: "v1", notes: ["drafted"] }))
  .addNode("review", ({ mode }) => {
    if (mode === "sub_interrupt") interrupt("review the draft");
    return { draft: "v2" };
  })
  .addEdge(START, "write")
  .addEdge("write", "review");

const saver = PostgresSaver.fromConnString(process.argv[2]);
await saver.setup();
const State = Annotation.Root({
  messages: list(messagesStateReducer), notes: notes(), ...plain("mode", "turn", "profile", "route", "approved", "never_set"),
});
const graph = new StateGraph(State)
  .addNode("parse", ({ turn, mode }) => ({ turn: (turn ?? 0) + 1, route: { target: mode, score: 0.9 }, profile: profile() }))
  .addNode({ agent, tools, worker, research: research.compile() })
  .addNode({ audit: noting("audited"), left: noting("left"), right: noting("right"), join: noting("joined") })
  .addNode("approve", () => ({ approved: interrupt({ question: "go ahead?" }) === "yes" }))
  .addEdge(START, "parse")
  .addConditionalEdges("parse", afterParse, ["agent", "approve", "research", "worker", "left", "right"])
  .addConditionalEdges("agent", ({ messages }) => (messages.at(-1).tool_calls?.length ? ["audit", "tools"] : END))
  .addEdge("tools", "agent")
  .addEdge(["left", "right"], "join")
  .compile({ checkpointer: saver });

for (const [thread_id, modes] of Object.entries(TURNS)) {
  const config = { configurable: { thread_id, user_id: "u-7" } };
  for (const [index, mode] of modes.entries()) {
    const messages = [new HumanMessage({ content: `question ${index + 1}`, id: `h${index + 1}` })];
    await graph.invoke({ messages, mode }, config).catch((error) => {
      if (!mode.includes("fail")) throw error;
    });
  }
  if (thread_id === "resumed") await graph.invoke(new Command({ resume: "yes" }), config);
}

const facts = ({ config, metadata, values, next, tasks }) => ({
  checkpoint_id: config.configurable.checkpoint_id, step: metadata.step, source: metadata.source,
  keys: Object.keys(values).sort(), next, message_count: values.messages?.length ?? 0, notes: values.notes ?? null,
  tasks: tasks.map(({ id, name, error, interrupts }) => ({
    id, name, error: error?.message ?? null, interrupts: interrupts.map(({ value }) => value),
  })),
});
const threads = {};
const { rows } = await saver.pool.query("SELECT DISTINCT thread_id, checkpoint_ns FROM checkpoints ORDER BY 1, 2");
for (const configurable of rows) {
  const history = [];
  for await (const state of graph.getStateHistory({ configurable })) history.push(facts(state));
  const get_state = facts(await graph.getState({ configurable }));
  (threads[configurable.thread_id] ??= {})[configurable.checkpoint_ns] = { get_state, history };
}
console.log(JSON.stringify({ variant: "js", threads }));
await saver.end();
