//! A decision tree, as scikit-learn lays it out: a list for each property of its nodes, with the root first.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// The children. A leaf has 0 for both.
    left: Vec<usize>,
    right: Vec<usize>,
    input: Vec<usize>,
    /// An input up to this goes left.
    threshold: Vec<f64>,
    /// The share of positives among the examples that reached the node, and the number of all.
    value: Vec<f64>,
    weight: Vec<f64>,
}

impl Tree {
    /// Whether it is a tree at all, and asks for no more than so many inputs.
    pub fn is_sound(&self, inputs: usize) -> bool {
        let nodes = self.left.len();
        let lengths = [self.right.len(), self.input.len(), self.threshold.len(), self.value.len(), self.weight.len()];
        let mut has_parent = vec![false; nodes];
        let is_sound = |node: usize| {
            let children = [self.left[node], self.right[node]];
            let adopt = |child| node < child && child < nodes && !std::mem::replace(&mut has_parent[child], true);
            (children == [0, 0] || children.into_iter().all(adopt))
                && self.input[node] < inputs
                && (0.0..=1.0).contains(&self.value[node])
                && self.weight[node] > 0.0
        };
        nodes > 0 && lengths == [nodes; 5] && (0..nodes).all(is_sound)
    }

    pub fn value_for(&self, inputs: &[f64]) -> f64 {
        let mut node = 0;
        while self.left[node] != 0 {
            // scikit-learn rounds inputs to single precision, and thresholds not.
            let goes_left = f64::from(inputs[self.input[node]] as f32) <= self.threshold[node];
            node = if goes_left { self.left[node] } else { self.right[node] };
        }
        self.value[node]
    }
}
