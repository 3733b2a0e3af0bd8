// What the modules share: the shape of a view, and the replies of replies.go.

/** The part of the address after the section. */
export interface Place {
  id: string;
  params: URLSearchParams;
}

export interface View {
  /** Read again after each refresh. */
  title: string;
  element: HTMLElement;
  /** Updates the element in place. The shell shows what it throws. */
  refresh(signal: AbortSignal): Promise<void>;
}

/** JSON has no numbers that are not finite, so they come as words. Number() reads both. */
export type Metric = number | "NaN" | "Infinity" | "-Infinity";

export type Kind = "sandbox" | "run" | "sweep";

// The structs of replies.go, in its order. A test compares them.

export interface Failure {
  error: string;
}

export interface Overview {
  now: string;
  hourly_usd: number;
  machines: number;
  gpus: number;
  gpu_limit: number;
  day: Period;
  month: Period;
  billing: Billing[];
  failed_stops: string[];
  recent: RunRow[];
  problems: string[];
}

export interface Period {
  limit_usd: number;
  spent_usd: number;
  held_usd: number;
  left_usd: number;
  resets_at: string;
}

export interface Target {
  kind: Kind;
  id: string;
}

export interface Stop {
  stopping: boolean;
  stop_error?: string;
}

export interface Billing extends Target, Stop {
  name: string;
  hourly_usd: number;
  spent_usd: number;
  held_usd: number;
  deadline?: string;
  runs: number;
  idle_seconds: number;
  machines: Machine[];
  waiting?: string;
}

export interface Machine {
  id: string;
  state: string;
  provider: string;
  gpu: string;
  gpu_count: number;
  disk: string;
  hourly_usd: number;
  spent_usd: number;
  held_usd: number;
  since: string;
  deadline?: string;
  cut_by?: string;
}

export interface RunList {
  runs: RunRow[];
  offset: number;
  matching: number;
  total: number;
  statuses: Record<string, number>;
  problems: string[];
}

export interface RunRow {
  id: string;
  name: string;
  status: string;
  sweep: string;
  sweep_key: string;
  params: Record<string, string>;
  provider: string;
  gpu: string;
  gpu_count: number;
  created_at: string;
  ended_at?: string;
  seconds: number;
  spent_usd: number;
}

export interface RunDetail extends RunRow, Stop {
  command: string;
  args: Record<string, string>;
  env_names: string[];
  secrets: string[];
  code: Code;
  image: string;
  exit_code?: number;
  error?: string;
  value?: string;
  metrics: Record<string, Metric>;
  max_spend_usd: number;
  hourly_usd: number;
  deadline?: string;
  waiting?: string;
  attempts: Attempt[];
  problems: string[];
}

export interface Code {
  snapshot: string;
  commit: string;
  dirty: boolean;
}

export interface Attempt {
  number: number;
  sandbox: string;
  provider: string;
  ready_at?: string;
  seconds: number;
  spent_usd: number;
  lost: boolean;
  why?: string;
}

export interface Log {
  parts: LogPart[];
  stdout: number;
  stderr: number;
  skipped: number;
  ended: boolean;
  problem?: string;
}

export interface LogPart {
  stderr: boolean;
  text: string;
}

export interface GPUUse {
  gpus: GPUCurves[];
  idle_seconds: number;
}

export interface GPUCurves {
  gpu: number;
  load: Points;
  memory: Points;
  memory_total: number;
}

export interface Points {
  x: number[];
  y: (number | null)[];
}

export interface Outputs {
  dir: string;
  stored: string;
  files: File[];
  more: boolean;
  bytes: number;
  problems: string[];
}

export interface File {
  name: string;
  size: number;
  in_bucket: boolean;
}

export interface Curves {
  names: string[];
  charts: Chart[];
  problems: string[];
}

export interface Chart {
  metric: string;
  x_label: string;
  series: Series[];
  omitted: number;
}

export interface Series extends Points {
  run: string;
  name: string;
  status: string;
  best: boolean;
  count: number;
}

export interface SweepList {
  sweeps: SweepRow[];
  problems: string[];
}

export interface SweepRow {
  key: string;
  name: string;
  status: string;
  metric: string;
  highest_first: boolean;
  planned: number;
  running: number;
  succeeded: number;
  stopped: number;
  failed: number;
  best: string;
  best_value?: Metric;
  spent_usd: number;
  max_spend_usd: number;
  created_at: string;
}

export interface SweepDetail extends SweepRow, Stop {
  metrics: string[];
  variables: Variable[];
  trials: Trial[];
  progress: Progress[];
  problems: string[];
}

export interface Variable {
  name: string;
  numeric: boolean;
  log: boolean;
}

export interface Trial extends RunRow {
  rank: number;
  value?: Metric;
  metrics: Record<string, Metric>;
  error?: string;
}

export interface Progress {
  spent_usd: number;
  trials: number;
  best: Metric;
  run: string;
  name: string;
}

export interface ModelList {
  store: string;
  models: Model[];
  problems: string[];
}

export interface Model {
  name: string;
  count: number;
  versions: Version[];
}

export interface Version {
  version: number;
  created_at: string;
  size: number;
  files: number;
  run: string;
  run_stored: boolean;
  run_name: string;
  failure?: string;
  code: Code;
  params: Record<string, string>;
  metrics: Record<string, Metric>;
  scores: Score[];
}

export interface Score {
  evaluation: string;
  command: string;
  run: string;
  run_stored: boolean;
  ended_at: string;
  metrics: Record<string, Metric>;
}

export interface Usage {
  by: string;
  rows: UsageRow[];
  total: UsageRow;
  day_limit_usd: number;
  problems: string[];
}

export interface UsageRow {
  key: string;
  name: string;
  spent_usd: number;
  seconds: number;
  gpu_seconds: number;
  machines: number;
  unpriced_seconds: number;
  pruned: boolean;
}
