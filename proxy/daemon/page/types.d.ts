// What the gateway sends. The Rust side is control/views.rs.

type Operation = string | Record<string, unknown>;
type Proof = { proof: { passphrase: string; from_file: false } } | { signed: Signed } | Record<string, never>;
type Child = Node | string | null | undefined | false | Child[];

interface Signed {
  nonce: string;
  response: unknown;
}

interface Process {
  name: string;
  path: string;
  sha256: string;
  signing: string;
  pid: number;
}

interface AgentLabel {
  name: string;
  since: string;
  terminal?: string;
}

interface Choice {
  key: string;
  answer: "approve" | "writes" | "once" | "always" | "deny" | "never";
  grants: string;
}

interface Quote {
  short: string;
  whole: string | null;
}

interface Resume {
  session_id: string;
  ended: string;
  was_revoked: boolean;
  ended_at: string;
  then: string;
  now: string;
  calls: { time: string; words: string; is_unknown: boolean }[];
}

interface Card {
  approval_id: string;
  revision: number;
  scope: "session" | "call";
  access: "read" | "read_write" | null;
  question: string;
  host: string;
  operation: string | null;
  call: Quote;
  body: Quote | null;
  credential: string | null;
  foreign_credential: string | null;
  binding: string | null;
  why: string;
  is_unusual: boolean;
  note: { words: string; is_warning: boolean } | null;
  root: Process;
  agent: AgentLabel;
  confinement: string;
  caller: Process | null;
  claims: Quote;
  folder: string | null;
  task: string | null;
  resume: Resume | null;
  choices: Choice[];
  waiting: string;
  waiting_calls: number;
  other_calls: { call: string; body: string | null }[];
  brief_list: number;
  seconds: number;
}

interface Session {
  session_id: string;
  process: Process;
  work: { task?: string; folder?: string; branch?: string };
}

interface Live {
  cards: Card[];
  sessions: (Session & { agent: AgentLabel; confined: boolean; approved: boolean; grants: string[] })[];
  ended: (Session & { ended: string; ended_at: string })[];
  problems: string[];
  last_seq: number;
}

interface LoggedProcess {
  pid: number;
  path: string;
  sha256: string;
}

interface Entry {
  seq: number;
  time: string;
  event: string;
  sentence: string;
  unattested?: boolean;
  signature_holds?: boolean;
  call?: string;
  call_id?: string;
  session_id?: string;
  approval_id?: string;
  session_approval_id?: string;
  cause?: { approval_id?: string };
  facts?: { foreign_credential?: boolean };
  label?: string;
  status?: number;
  exit_status?: number;
  code?: string;
  caller?: LoggedProcess;
  process?: LoggedProcess;
}

interface LogReport {
  state: "intact" | "broken";
  last_seq: number;
  first_bad_seq: number | null;
  problem: string | null;
  unattested: unknown[];
  lost: unknown[];
}

interface Timeline {
  rows: Entry[][];
  before: number | null;
  report: LogReport;
}

interface Tally {
  completed: number;
  refused: number;
  unknown: number;
}

interface HeldCredential {
  credential_id: string;
  label: string;
  kind: string;
  binding: string;
  variables: string[];
  source: string | null;
  has_command: boolean;
  has_certificate: boolean;
  per_call: boolean;
  is_disabled: boolean;
  last_used: string | null;
}

interface Usage {
  credentials: HeldCredential[];
  presets: string[];
}

interface Rule {
  name: string;
  file: string;
  line: number;
  reason?: string;
}

interface Explanation {
  call: string;
  needs: string;
  permits: Rule[];
  forbids: Rule[];
  refusal?: string;
  credential: { label: string } | null;
}

/** One of the console's views. It is told of each change for as long as it is shown. */
interface View {
  element: HTMLElement;
  update?: (live: Live) => void;
}
