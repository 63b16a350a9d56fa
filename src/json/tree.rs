//! A JSON value that can be edited, for making up callbacks and the bodies of listed events. What is not edited keeps its text.

use std::collections::BTreeMap;

use serde::Serialize;

use super::owned::Json;
use super::pointer::WILDCARD;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Tree {
    Leaf(Json),
    Object(BTreeMap<String, Tree>),
    Array(Vec<Tree>),
}

impl Default for Tree {
    fn default() -> Self {
        Self::Object(BTreeMap::new())
    }
}

impl Tree {
    /// Sets what the steps lead to, and creates the way there. A `*` stands for all items of an array.
    pub fn put(&mut self, steps: &[String], value: &Json) {
        self.edit(steps, &mut |found| *found = Self::Leaf(value.clone()));
    }

    pub fn edit(&mut self, steps: &[String], change: &mut dyn FnMut(&mut Self)) {
        let Some((step, rest)) = steps.split_first() else { return change(self) };
        self.open();
        if (step == WILDCARD || step == "0") && matches!(self, Self::Object(members) if members.is_empty()) {
            *self = Self::Array(vec![Self::default()]);
        }
        match self {
            Self::Array(items) => {
                let is_meant = |position| step == WILDCARD || step.parse() == Ok(position);
                let meant = items.iter_mut().enumerate().filter(|(position, _)| is_meant(*position));
                meant.for_each(|(_, item)| item.edit(rest, change));
            }
            Self::Object(_) if step == WILDCARD => self.edit(rest, change),
            Self::Object(members) => members.entry(step.clone()).or_default().edit(rest, change),
            Self::Leaf(_) => {}
        }
    }

    /// Turns a leaf into its children. A scalar gives way to an empty object.
    fn open(&mut self) {
        let Self::Leaf(json) = self else { return };
        let document = json.document();
        let root = document.root();
        *self = if root.is_array() {
            Self::Array(root.items().map(|item| Self::Leaf(item.into())).collect())
        } else {
            let members = root.members().map(|member| {
                (String::from_utf8_lossy(&member.name).into(), Self::Leaf(member.value.into()))
            });
            Self::Object(members.collect())
        };
    }
}
