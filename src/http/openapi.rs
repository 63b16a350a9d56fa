//! Completes the OpenAPI document that the handlers' annotations begin.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use utoipa::OpenApi;

use super::problem::{Code, Problem};
use crate::domain::{Named, Topic};
use crate::json::Json;
use crate::view::{BatchAck, EventBody, Id};

#[derive(OpenApi)]
#[openapi(
    info(title = "settlehook"),
    paths(super::ingress::receive, super::health::alive, super::health::ready, super::health::metrics),
    components(schemas(Problem, EventBody, BatchAck, Id))
)]
struct Base;

pub fn document(routes: utoipa::openapi::OpenApi) -> Json {
    let mut document = json!(Base::openapi().merge_from(routes));
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            add_refusals(path, operation);
            // An optional body is left out, and not null. With both, a generated client cannot leave it out.
            if let Some(body) = operation.pointer_mut("/requestBody/content/application~1json/schema")
                && let Some(named) = body["oneOf"]
                    .as_array()
                    .and_then(|forms| forms.iter().find(|form| form["type"] != "null"))
            {
                *body = named.clone();
            }
        }
    }
    let bearer = |whose| json!({ "type": "http", "scheme": "bearer", "description": format!("{whose} token from the config") });
    document["components"]["securitySchemes"] =
        json!({ "client": bearer("A client's"), "operator": bearer("An operator's") });
    let named = document["components"]["schemas"].as_object().cloned().unwrap_or_default();
    refer_by_name(&mut document, &named);
    add_notifications(&mut document);
    Json::of(&document)
}

fn schema(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

/// utoipa copies a schema into each page and parameter that has it, and generators would make a type of each copy.
fn refer_by_name(part: &mut Value, named: &Map<String, Value>) {
    for (key, inner) in part.as_object_mut().into_iter().flatten() {
        let is_copy =
            |(_, known): &(&String, &Value)| matches!(key.as_str(), "items" | "schema") && *known == inner;
        match named.iter().find(is_copy) {
            Some((name, _)) => *inner = schema(name),
            None => refer_by_name(inner, named),
        }
    }
    part.as_array_mut().into_iter().flatten().for_each(|item| refer_by_name(item, named));
}

fn add_refusals(path: &str, operation: &mut Value) {
    use Code::*;
    const BODY: [Code; 5] = [BodyIncomplete, BodyTimeout, BodyTooLarge, Unavailable, Damaged];
    let (scheme, own): (_, &[Code]) = match path.split('/').nth(1) {
        Some("hooks") => (
            None,
            &[
                UnknownSource,
                MethodNotAllowed,
                BadSignature,
                StaleTimestamp,
                WrongAccount,
                Unreadable,
                UnknownTask,
                NotOwner,
            ],
        ),
        Some("v1") => (
            Some("client"),
            &[
                Unauthorized,
                Forbidden,
                NotFound,
                Invalid,
                ParametersDiffer,
                Taken,
                NotRetryable,
                NotPulling,
                ProviderUnavailable,
                AlreadySettled,
                NotCancelable,
                InUse,
            ],
        ),
        Some("admin") => (
            Some("operator"),
            &[
                Unauthorized,
                Forbidden,
                NotFound,
                Invalid,
                AlreadyResolved,
                TaskChanged,
                Taken,
                InUse,
                AlreadySettled,
                NotCancelable,
                NotSupported,
            ],
        ),
        Some("readyz") => (None, &[Unavailable]),
        _ => return,
    };
    let mut by_status = BTreeMap::<u16, Vec<_>>::new();
    for code in own.iter().chain(BODY.iter().filter(|_| own.len() > 1)) {
        by_status.entry(code.status().as_u16()).or_default().push(format!("`{code}`"));
    }
    for (status, codes) in by_status {
        let content = json!({ "application/problem+json": { "schema": schema("Problem") } });
        operation["responses"][status.to_string()] =
            json!({ "description": codes.join(", "), "content": content });
    }
    if let Some(scheme) = scheme {
        operation["security"] = json!([{ scheme: [] }]);
    }
}

/// Each type of notification has a named schema, and `NotificationBody` is any of them. Most generators
/// pass over `webhooks`, and make types only of named schemas.
fn add_notifications(document: &mut Value) {
    let mut by_type = BTreeMap::new();
    for topic in Topic::ALL.iter().copied() {
        let (name, data) = match topic {
            Topic::TaskSettled => ("TaskSettled", "Task"),
            Topic::TaskCorrected => ("TaskCorrected", "Task"),
            Topic::TaskUnknown => ("TaskUnknown", "Task"),
            Topic::TaskProgress => ("TaskProgress", "Task"),
            Topic::RequestRejected => ("RequestRejected", "Request"),
            Topic::RequestUnknown => ("RequestUnknown", "Request"),
            Topic::EventReceived => ("EventReceived", "Event"),
            Topic::ConflictOpened => ("ConflictOpened", "Conflict"),
        };
        document["components"]["schemas"][name] = json!({
            "type": "object",
            "required": ["type", "timestamp", "data"],
            "properties": { "type": { "type": "string", "const": topic }, "timestamp": schema("Time"), "data": schema(data) },
        });
        document["webhooks"][topic.name()] = webhook(name);
        by_type.insert(topic.name(), schema(name));
    }
    let mapping: BTreeMap<_, _> = by_type.iter().map(|(topic, schema)| (topic, &schema["$ref"])).collect();
    let schemas = &mut document["components"]["schemas"];
    schemas["NotificationBody"] = json!({
        "description": "What a push carries, and a pull gives as `body`.",
        "oneOf": by_type.values().collect::<Vec<_>>(),
        "discriminator": { "propertyName": "type", "mapping": mapping },
    });
    schemas["Pulled"]["properties"]["body"] = schema("NotificationBody");
}

fn webhook(name: &str) -> Value {
    let headers =
        ["webhook-id", "webhook-timestamp", "webhook-signature", "settlehook-replay", "traceparent"];
    let header = |name: &str| json!({ "name": name, "in": "header", "required": name.starts_with("webhook"), "schema": { "type": "string" } });
    json!({ "post": {
        "operationId": format!("on{name}"),
        "summary": "A notification, signed to the Standard Webhooks specification",
        "parameters": headers.map(header),
        "requestBody": { "required": true, "content": { "application/json": { "schema": schema(name) } } },
        "responses": { "2XX": { "description": "Delivered" } },
    } })
}
