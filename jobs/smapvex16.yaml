# Which date matters? Each of SMAPVEX16's five dates alone against all five, on crop fields that never trained.
name: smapvex16
data: {name: smapvex16, patch_size: 15}
split: {kind: folds, folds: 5, by: field}
model: {name: multiview}
seeds: [0, 1, 2]
base_name: all five
ablate:
  one_at_a_time:
    data.layers: ["2016-05-16", "2016-06-09", "2016-07-03", "2016-07-27", "2016-08-20"]
