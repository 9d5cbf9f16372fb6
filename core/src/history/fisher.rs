//! Fisher's exact test for a table of any size: the chance of a table as unlikely as this one, given its margins.

use rustc_hash::FxHashMap;

use super::{LnFactorials, ln_sum};
use crate::random::{Generator, Stream};

/// Tables whose log-probabilities differ by less are equally likely.
const TIE: f64 = 1e-7;
const MOST_EXACT_STEPS: usize = 300_000;
/// Below this, no number of draws that can be afforded would hit.
const SMALL_BOUND: f64 = 1e-8;
const LONGEST_BOUNDED_ROW: u32 = 1000;
/// Drawing stops at this many tables as unlikely, which gives the p-value to about a tenth of itself.
const ENOUGH_HITS: u64 = 100;
const MOST_DRAWN_RESULTS: u64 = 100_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Exact,
    /// The p-value is at most this.
    Bound,
    MonteCarlo,
}

/// Two-sided. `rows` are equally long. Drawing goes on until it could tell a p-value below `resolution`.
pub(crate) fn p_value(rows: &[Vec<u32>], resolution: f64, seed: u64) -> (f64, Method) {
    let table = Table::new(rows);
    if table.rows.len() < 2 || table.columns.len() < 2 {
        return (1.0, Method::Exact);
    }
    if let Some(p) = table.exact() {
        return (p.min(1.0), Method::Exact);
    }
    let bound = table.bound();
    if bound < SMALL_BOUND.min(resolution) {
        return (bound, Method::Bound);
    }
    let drawn = table.monte_carlo(resolution, seed);
    if bound < drawn { (bound, Method::Bound) } else { (drawn, Method::MonteCarlo) }
}

struct Table {
    /// The margins, without zeros. The largest column is last.
    rows: Vec<u32>,
    columns: Vec<u32>,
    total: u32,
    /// The sum of the cells' log-factorials. The larger it is, the less likely is a table.
    observed: f64,
    ln: LnFactorials,
}

impl Table {
    fn new(cells: &[Vec<u32>]) -> Self {
        let rows: Vec<u32> = cells.iter().map(|row| row.iter().sum()).filter(|&sum| sum > 0).collect();
        let sums = (0..cells.first().map_or(0, Vec::len)).map(|column| cells.iter().map(|row| row[column]).sum());
        let mut columns: Vec<u32> = sums.filter(|&sum| sum > 0).collect();
        columns.sort_unstable();
        let total: u32 = rows.iter().sum();
        let ln = LnFactorials::up_to(total as usize);
        Self { observed: cells.iter().flatten().map(|&cell| ln.of(cell)).sum(), rows, columns, total, ln }
    }

    fn ln_factorials(&self, numbers: &[u32]) -> f64 {
        numbers.iter().map(|&number| self.ln.of(number)).sum()
    }

    /// Fills one row after another, and joins the partial tables that have the same future and the same weight.
    fn exact(&self) -> Option<f64> {
        let mut partial = FxHashMap::from_iter([((self.columns.clone(), 0_i64), (0.0, 0.0))]);
        let mut steps = 0;
        for &size in &self.rows {
            let mut next = FxHashMap::<_, (f64, f64)>::default();
            for ((left, _), (weight, ln_ways)) in partial {
                let has_steps = each_row(&left, size, &mut Vec::new(), &mut |row| {
                    let mut left: Vec<u32> = left.iter().zip(row).map(|(left, taken)| left - taken).collect();
                    left.sort_unstable();
                    let weight = weight + self.ln_factorials(row);
                    let (_, ways) = next.entry((left, (weight * 1e9) as i64)).or_insert((weight, f64::NEG_INFINITY));
                    *ways = ln_sum([*ways, ln_ways]);
                    steps += 1;
                    steps <= MOST_EXACT_STEPS
                });
                if !has_steps {
                    return None;
                }
            }
            partial = next;
        }
        let margins = self.ln_factorials(&self.rows) + self.ln_factorials(&self.columns) - self.ln.of(self.total);
        let unlikely = partial.into_values().filter(|(weight, _)| *weight >= self.observed - TIE);
        Some(unlikely.map(|(weight, ln_ways)| (margins - weight + ln_ways).exp()).sum())
    }

    /// Chernoff's bound for rows that are drawn independently, over the chance that those have the table's margins.
    fn bound(&self) -> f64 {
        let mut sizes = FxHashMap::default();
        self.rows.iter().for_each(|&size| *sizes.entry(size as usize).or_insert(0.0) += 1.0);
        let longest = sizes.keys().copied().max().unwrap_or(0);
        if longest > LONGEST_BOUNDED_ROW as usize {
            return 1.0;
        }
        let ln_share = |column: u32| (f64::from(column) / f64::from(self.total)).ln();
        let shares: f64 = self.columns.iter().map(|&column| f64::from(column) * ln_share(column)).sum();
        let ln_observed = self.ln_factorials(&self.rows) - self.observed + shares;
        let ln_margins = self.ln.of(self.total) - self.ln_factorials(&self.columns) + shares;
        let ln_bound = |tilt: f64| {
            // For each length of row: the sum of its fillings' probabilities to the power of 1 - tilt.
            let mut sums: Vec<f64> =
                (0..=longest).map(|size| if size == 0 { 0.0 } else { f64::NEG_INFINITY }).collect();
            for &column in &self.columns {
                let cell = |count: usize| (1.0 - tilt) * (count as f64 * ln_share(column) - self.ln.of(count as u32));
                sums = (0..=longest)
                    .map(|size| ln_sum((0..=size).map(|count| sums[size - count] + cell(count))))
                    .collect();
            }
            let row = |(&size, rows): (&usize, &f64)| rows * (sums[size] + (1.0 - tilt) * self.ln.of(size as u32));
            tilt * ln_observed + sizes.iter().map(row).sum::<f64>() - ln_margins
        };
        (1..=10).map(|tenths| ln_bound(f64::from(tenths) / 10.0)).fold(0.0, f64::min).exp().max(f64::MIN_POSITIVE)
    }

    /// Deals the results of all columns but the largest to random places.
    fn monte_carlo(&self, resolution: f64, seed: u64) -> f64 {
        let mut generator = Generator::new(seed, Stream::Fisher, 0, 0);
        let mut ranks: Vec<usize> =
            self.rows.iter().enumerate().flat_map(|(row, &size)| vec![row; size as usize]).collect();
        let dealt = &self.columns[..self.columns.len() - 1];
        let results: u32 = dealt.iter().sum();
        let most = ((5.0 / resolution) as u64).min(MOST_DRAWN_RESULTS / u64::from(results)).max(10_000);
        let ln_number: Vec<f64> = (0..=self.total).map(|number| f64::from(number).ln()).collect();
        let (mut in_column, mut in_largest) = (vec![0; self.rows.len()], self.rows.clone());
        let (untouched, mut hits) = (self.ln_factorials(&self.rows), 0);
        for draws in 1..=most {
            let (mut weight, mut next) = (untouched, 0);
            for &column in dealt {
                let of_column = next..next + column as usize;
                for at in of_column.clone() {
                    let other = at + generator.below(ranks.len() - at);
                    ranks.swap(at, other);
                    let row = ranks[at];
                    in_column[row] += 1;
                    weight += ln_number[in_column[row]] - ln_number[in_largest[row] as usize];
                    in_largest[row] -= 1;
                }
                next = of_column.end;
                ranks[of_column].iter().for_each(|&row| in_column[row] = 0);
            }
            ranks[..next].iter().for_each(|&row| in_largest[row] = self.rows[row]);
            hits += u64::from(weight >= self.observed - TIE);
            if hits == ENOUGH_HITS {
                return hits as f64 / draws as f64;
            }
        }
        (hits + 1) as f64 / (most + 1) as f64
    }
}

/// Every way to take `size` from the columns that are `left`, until `visit` says to stop.
fn each_row(left: &[u32], size: u32, row: &mut Vec<u32>, visit: &mut impl FnMut(&[u32]) -> bool) -> bool {
    let Some((&first, rest)) = left.split_first() else { return visit(row) };
    (size.saturating_sub(rest.iter().sum())..=size.min(first)).all(|taken| {
        row.push(taken);
        let goes_on = each_row(rest, size - taken, row, visit);
        row.pop();
        goes_on
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFERENCE: [(&str, f64); 9] = [
        ("30 0; 30 0", 1.0),
        ("29 1; 30 0", 1.0),
        ("30 0; 24 6", 0.02372070392),
        ("27 3; 0 30", 9.226769212e-14),
        ("3 1; 1 3", 0.4857142857),
        ("28 2; 29 1; 27 3", 0.8677948268),
        ("30 0; 30 0; 22 8; 29 1", 0.0002069777095),
        ("25 3 2; 20 1 9", 0.04456734956),
        ("10 0 0; 6 3 1; 7 0 3", 0.02970822281),
    ];

    fn cells(text: &str) -> Vec<Vec<u32>> {
        text.split(';').map(|row| row.split_whitespace().map(|cell| cell.parse().unwrap()).collect()).collect()
    }

    #[test]
    fn small_tables_get_the_values_of_a_full_enumeration() {
        for (text, expected) in REFERENCE {
            let (p, method) = p_value(&cells(text), 0.05, 1);
            assert!(method == Method::Exact && (p / expected - 1.0).abs() < 1e-8, "{text}: {p}");
        }
    }

    #[test]
    fn the_methods_for_large_tables_agree_with_those_values() {
        for (text, expected) in &REFERENCE[1..] {
            let table = Table::new(&cells(text));
            assert!(table.bound() >= expected * 0.999_999, "{text}");
            let drawn = table.monte_carlo(1e-5, 1);
            assert!(*expected < 1e-5 || (drawn / expected - 1.0).abs() < 0.3, "{text}: {drawn}");
        }
    }

    #[test]
    fn a_long_history_is_told_from_chance() {
        let history = |failures: &dyn Fn(u32) -> u32| {
            (0..500).map(|at| vec![30 - failures(at), failures(at)]).collect::<Vec<_>>()
        };
        let (p, method) = p_value(&history(&|at| if at < 250 { 0 } else { 4 + at % 5 }), 1e-6, 1);
        assert!(method == Method::Bound && p < 1e-30, "{p}");
        let steady = history(&|at| 3 + at % 7);
        let (p, method) = p_value(&steady, 1e-6, 1);
        assert!(method == Method::MonteCarlo && p > 0.05 && p == p_value(&steady, 1e-6, 1).0, "{p}");
    }
}
