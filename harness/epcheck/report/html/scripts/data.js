// Unpacks the run that payload.py embedded in the page, into `results`, `targets` and `states`.

const data = JSON.parse(document.getElementById("data").textContent);
const states = data.states.map((state, rank) => ({ ...state, rank }));
const targets = data.targets.map((target, rank) => ({ ...target, rank }));

/** One result, from a packed row whose numbers index the shared texts and metrics. */
class Result {
  constructor([name, target, check, state, dry, message, ops, metrics, rare = {}]) {
    this.case = data.texts[name];
    this.target = targets[target];
    this.check = data.texts[check];
    this.state = states[state];
    this.dry = Boolean(dry);
    this.message = data.texts[message];
    this.ops = data.texts[ops];
    this.metricNumbers = metrics;
    for (const field in rare) this[field] = data.texts[rare[field]];
  }

  /** The metrics, as pairs of a name and a value. */
  get metrics() {
    return this.metricNumbers.map((number) => data.metrics[number]);
  }

  metric(name) {
    for (const number of this.metricNumbers) {
      if (data.metrics[number][0] === name) return data.metrics[number][1];
    }
  }

  /** The lower-case text that a search looks through. */
  get words() {
    const { target, check, state, kind, blame, baseline, ops, message } = this;
    this.searched ??= [
      this.case,
      target.label,
      check,
      state.word,
      kind,
      blame,
      baseline,
      ops,
      message,
    ]
      .join(" ")
      .toLowerCase();
    return this.searched;
  }

  /** The view's values that open this result. */
  get address() {
    return { case: printable(this.case), on: this.target.key, under: printable(this.check) };
  }
}

const results = data.results.map((row) => new Result(row));
for (const latency of data.latency) results[latency.result].latency = latency;
/** Each case's operators with their types, for the failures of checks that recorded none. */
const operatorsOfCase = new Map();
for (const result of results) {
  if (!operatorsOfCase.get(result.case))
    operatorsOfCase.set(result.case, result.metric("operators"));
}
const stateNamed = (key) => states.find((state) => state.key === key);
const targetNamed = (name) =>
  targets.find((target) => target.name === (name || null)) ?? {
    name,
    label: name,
    tags: [],
    rank: targets.length,
  };

/** Makes a function that tells whether a lower-case text has every word of the query. */
function searchFor(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}
