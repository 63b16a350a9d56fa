/** The tables that all of settlehook's libraries share. */

export const TABLES = `create table if not exists settlehook_inbox (
    key text primary key,
    consumer text not null,
    subject text not null,
    source text not null,
    id text not null,
    reference text,
    request_id text,
    state text,
    revision bigint,
    sent_at bigint,
    occurred_at bigint,
    updated_at bigint not null
);
create table if not exists settlehook_outbox (
    key text primary key,
    consumer text not null,
    call text not null,
    source text not null,
    id text not null,
    body text not null,
    state text not null,
    reason text,
    attempts bigint not null,
    due_at bigint not null
);
`;
