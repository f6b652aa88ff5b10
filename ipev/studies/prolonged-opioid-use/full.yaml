# After Naderalvojoud et al., "Towards global model generalizability: independent cross-site feature
# evaluation for patient-level risk prediction models using the OHDSI network" (JAMIA, 2024).
name: prolonged-opioid-use-full
title: Opioid use 90 to 180 days after surgery
seed: 13

target: cohorts/surgery.json
outcomes:
  prolonged-opioid-use: cohorts/opioid-exposure.json
subgroups:
  diabetes: cohorts/diabetes.json
  depression: cohorts/depression.json
  obesity: cohorts/obesity.json
validation_targets:
  no-post-index-criteria: cohorts/surgery-no-post-index-criteria.json

population:
  risk_window: [90, 180]
  remove_prior_outcome: false
  min_days_at_risk: 90

features: porpoise # the paper's 18 analyses
feature_sets: [local, union, intersect]
selection: {chi_square_p: 0.01, pnf: 1.5, by: concept}
models:
  - lasso
  - random_forest: {trees: 500, depth: 17, min_leaf: 1}
  - adaboost: {trees: 50, rate: 1}
  - xgboost: {trees: 300, depth: 4, rate: 0.1, early_stop: 25}
  - naive_bayes
design: {test: 0.2, folds: 5}
interval: bootstrap

sites:
  us-west: {}
  uk: {}
  korea: {roles: [validate]}
  finland: {roles: [validate]}
  us-east: {roles: [validate]} # joins after the supersets are merged
contributors: [us-west, uk, korea, finland]
