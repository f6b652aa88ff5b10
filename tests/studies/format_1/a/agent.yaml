format: 1
cdm:
  location: FOLDER/cdm/a
  threads: 1
policy:
  k: 10
  hold_releases: false
  learners:
  - lasso
  - random_forest
  - adaboost
  - xgboost
  - naive_bayes
  max_cohorts: 60
  max_subgroups: 10
  max_models_developed: 2000
  max_models_validated: 10000
memberships:
- lead: 40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19
  lead_name: lead
  site: a
  address: ADDRESS
  offline: false
