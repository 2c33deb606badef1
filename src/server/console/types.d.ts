// The types that the scripts' JSDoc names. `/openapi.json` describes the replies' fields.

type Attributes = Record<string, unknown>;
type Shape = { tag: string; attributes: Attributes; children: (Shape | string)[] };
type Child = Shape | string | false | null | undefined | Child[];

/** What the address says: `#/section/name?query`. */
type Route = { section: string; name: string; query: Record<string, string> };
type Changes = Record<string, string | null | undefined>;

interface Page<Data> {
  title: string;
  load(route: Route, signal: AbortSignal): Promise<Data>;
  /** While a new query loads, `data` is still that of the one before, and the shell greys it out. */
  view(data: Data, route: Route, context: Context): Child;
}

type Units = Record<string, number>;
type Resource = { name: string; kind: "cpu" | "bytes" | "device" | "count" };
type List<Item> = { items: Item[]; next: string | null };

type Context = {
  user: string;
  admin: boolean;
  tenant: boolean;
  demo: boolean;
  kubernetes: boolean;
  version: string;
  now: number;
  resources: Resource[];
  partitions: { name: string; capacity: Units }[];
  refused_config: { on_standby: boolean; cause: { detail: string; help?: string; report?: string } | null } | null;
};

type App = {
  id: number;
  name: string;
  title: string | null;
  partition: string;
  queue: string;
  user: string;
  priority: number;
  gang: boolean;
  suspended: boolean;
  time_limit: number | null;
  state: string;
  total: number;
  running: number;
  opportunistic: number;
  waiting: number;
  finished: number;
  failed: number;
  timed_out: number;
  requeued: number;
  retried: number;
  evicted: number;
  requested: Units;
  peaks: { tasks: number; requested: Units; peak: Units; suggested: Units | null }[];
  reason: string | null;
  submitted_at: number;
  ended_at: number | null;
  after?: unknown[];
  /** Only in the console's lists. */
  reason_parts?: Phrase | null;
  tasks?: { count: number; min?: number; opportunistic?: boolean; resources: Units; command?: string[] }[];
  evictions?: { seq: number; at: number; tasks: number; task: string; node: string; reason: string }[];
};

type FoundApps = List<App> & {
  previous: string | null;
  skipped: number;
  matching: number;
  states: Record<string, number>;
};

type Phrase = (string | { app: string } | { node: string })[];
type WhySection = { heading: string; choices: Phrase[][]; lines: Phrase[] };

type DescribedApp = {
  app: App;
  why: WhySection[];
  eviction_reasons: Phrase[];
  dependencies: {
    app: string;
    on: string;
    state: string | null;
    other: { id: number; name: string; state: string } | null;
  }[];
  task: DescribedTask | null;
  manages: boolean;
  actions: string[];
};

type Attempt = {
  number: number;
  node: string;
  started_at: number;
  ended_at: number | null;
  cause: string | null;
  exit_code: number | null;
  incident: string | null;
};

type DescribedTask = Task & { attempts: Attempt[]; actions: string[] };

type Task = {
  task: string;
  state: string;
  resources: Units;
  has_command: boolean;
  opportunistic: boolean;
  starts: number;
  node: string | null;
  cause: string | null;
  exit_code: number | null;
};

type QueueTotals = {
  name: string;
  partition: string;
  requested: Units;
  opportunistic: Units;
  apps: number;
  running: number;
  opportunistic_tasks: number;
  waiting: number;
};

type Balance = {
  resource: string;
  period: string;
  hours: number;
  spent: number;
  committed: number;
  left: number;
  renews_at: number;
};

type Limit = {
  users: string[];
  groups: string[];
  max: Units;
  max_apps: number | null;
  budget: { period: string; hours: Units } | null;
};

type Queue = QueueTotals & {
  origin: string;
  guaranteed: Units;
  brought_by_devices: Units;
  max: Units;
  max_apps: number | null;
  limits: Limit[];
  used: Units | null;
  past_share: number | null;
  budgets: Balance[];
};

type QueueRow = {
  queue: Queue;
  depth: number;
  open: boolean | null;
  omitted: number;
  borrowed: number;
  reached: string[];
  more_reached: number;
  limited_below: number;
};

type QueueTree = {
  partition: string;
  resource: string;
  usable: number;
  capacity: number;
  measured: number;
  queues: number;
  rows: QueueRow[];
  is_cut: boolean;
  is_judged: boolean;
};

type Whose = Record<"partition" | "queue" | "user" | "group", string | null>;
type BudgetRow = { whose: Whose; balance: Balance; is_spent: boolean };

type HeldHours = {
  edges: number[];
  is_cut: boolean;
  steps: number[];
  items: { whose: Whose; hours: number; lost: number; measured: number; used: number; steps: number[] }[];
  matching: number;
};

type Usage = {
  held: HeldHours | null;
  no_history: { detail: string; help?: string } | null;
  budgets: BudgetRow[];
  matching_budgets: number;
  past_shares: { whose: Whose; past_share: number }[];
  matching_past_shares: number;
};

type Partition = {
  root: QueueTotals;
  nodes: number;
  drained: number;
  absent: number;
  measured: number;
  capacity: Units;
  usable: Units;
  measured_capacity: Units;
  used: Units | null;
};

type Point = {
  at: number;
  running: number;
  waiting: number;
  placements: number;
  releases: number;
  usable: number;
  measured_capacity: number;
  requested: number;
  used: number | null;
};

type Overview = { partitions: Partition[]; waiting_apps: App[]; waiting_queues: QueueTotals[]; history: Point[] };

type NodeLoads = {
  names: string[];
  states: string[];
  capacity: number[];
  requested: number[];
  used: (number | null)[];
  values: (string | null)[];
  matching: number;
  total: number;
  counts: Record<string, number>;
  labels: string[];
};

type MaintenanceWindow = { from: number; until: number; reason: string; has_begun: boolean };

type DescribedNode = {
  node: {
    name: string;
    partition: string;
    labels: Record<string, string>;
    drain_reason?: string;
    failed_check?: string;
    maintenance?: MaintenanceWindow[];
    faults?: { user: string | null; reason: string; set_aside_until: number | null }[];
    resources: Units;
    requested: Units;
    used: Units | null;
    opportunistic: Units;
    running: number;
  };
  states: string[];
  apps: { name: string; tasks: number }[];
};
