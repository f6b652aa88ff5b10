BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE documents (
	study TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	audience TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	size INTEGER NOT NULL, 
	site TEXT, 
	kind TEXT, 
	step TEXT, 
	attempt INTEGER, 
	code TEXT, 
	type TEXT NOT NULL, 
	signer TEXT NOT NULL, 
	signature TEXT NOT NULL, 
	payload TEXT NOT NULL, 
	PRIMARY KEY (study, position), 
	FOREIGN KEY(study) REFERENCES studies (id)
);
INSERT INTO "documents" VALUES('d7e3aba7cc4cc9858e976074850221d2',1798894333633,'study','a416a958de4712e271151d78e178f55385993ee8858bf07f7c709918a1a49e33',2150,NULL,NULL,NULL,NULL,NULL,'study','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','447bef1c6864634a93b694465d1749d5e88bdb52eee17865fb8a78e3375105c4daedd8dd558f30621b062fe5df25c7c8f52b2e922e945b499cbe80e0ba0a7f0d','{"format":1,"name":"trial","title":"","seed":3,"target":{"ConceptSets":[{"id":0,"name":"codes","expression":{"items":[{"concept":{"CONCEPT_ID":100}}]}}],"PrimaryCriteria":{"CriteriaList":[{"ConditionOccurrence":{"CodesetId":0}}],"ObservationWindow":{}}},"outcomes":{"event":{"ConceptSets":[{"id":0,"name":"codes","expression":{"items":[{"concept":{"CONCEPT_ID":200}}]}}],"PrimaryCriteria":{"CriteriaList":[{"ConditionOccurrence":{"CodesetId":0}}],"ObservationWindow":{}}}},"subgroups":{},"validation_targets":{},"sample":null,"population":{"risk_window":[1,365],"start_anchor":"cohort_start","end_anchor":"cohort_start","restrict_to_cohort_end":false,"study_start_date":null,"study_end_date":null,"first_exposure_only":false,"washout_days":0,"remove_prior_outcome":true,"prior_outcome_lookback_days":99999,"require_time_at_risk":true,"min_days_at_risk":364,"keep_all_outcomes":true},"table1":{},"features":{"analyses":["DemographicsGender","DemographicsAge","ConditionOccurrenceLongTerm"],"long_term_start_days":-365,"medium_term_start_days":-180,"short_term_start_days":-30,"end_days":0,"start_days":{},"included_concepts":[],"include_descendants":false,"excluded_concepts":[],"exclude_descendants":false,"included_covariates":[]},"preprocessing":{"min_fraction":0.001,"normalize":true,"remove_redundancy":true},"feature_sets":["all","union"],"selection":{"chi_square_p":0.01,"pnf":1.5,"by":"covariate"},"models":[{"name":"lasso","grid":{}}],"design":{"test":0.25,"validation":0.0,"folds":3},"repeats":1,"compare_designs":null,"parsimonious":null,"leave_one_out":"uniform","comparators":{},"interval":"delong","recalibration":true,"context":true,"k":10,"sites":{"a":{"roles":["develop","validate"],"key":"ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42"},"b":{"roles":["develop","validate"],"key":"93e18e362a09d1855302aee96bbba03ce4f3f1cd1a81be476dda22ec803a7c41"},"c":{"roles":["develop","validate"],"key":"fc39eb32a7e3ab32a5f539ef553d367e78609a46bf4685afa359e151cd9e50e5"}},"contributors":["a","b","c"],"expires":"2999-01-01","lead":"40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19","version":1,"withdrawn":false}');
INSERT INTO "documents" VALUES('d7e3aba7cc4cc9858e976074850221d2',1798894334511,'site:a','058b2be38681e5799cee68d1900ddc276f2302287d9ae5ace1417413cbbc242f',759,'a','describe','24c06dc0f49e04c18843bb8a0d1e6fdd8000c5d3ee688f610235ae637c924e69',1,NULL,'release','ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42','129383af0ae037fb5c1a45a069faee488b5e8a3efed9cc80c6d10365f10525d8a1d0f2e356c5a82dfb758a92be5d9734867672ed8bf55a836e6366b6415efa0e','{"format":1,"study":"trial","lead":"40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19","site":"a","kind":"describe","step":"24c06dc0f49e04c18843bb8a0d1e6fdd8000c5d3ee688f610235ae637c924e69","attempt":1,"k":10,"body":{"kind":"describe","vocabulary_version":"unknown","derived_tables":[],"inclusion":[595],"attrition":[{"step":"start","patients":595,"events":225},{"step":"prior_outcome","patients":595,"events":225},{"step":"time_at_risk","patients":595,"events":225}],"characteristics":{"patients":595,"events":225,"female":295,"male":305,"age_groups":[null,null,null,null,null,null,65,35,45,45,55,55,55,55,55,55,65,null,null],"subgroups":{},"conditions":{},"age":{"mean":58.1,"sd":16.3},"days_of_prior_observation":{"mean":650.7,"sd":145.7}}}}');
INSERT INTO "documents" VALUES('d7e3aba7cc4cc9858e976074850221d2',1798894334512,'propose','4d5faf72e07069a7eba26a5f9c8588b109240941cf6f3b75aebfb7b9cb2801cf',355,'a','propose','efb324d4287b1253db1a5841d9947668f4409674dc52e2c69d7fa5f48c28dd75',1,NULL,'release','ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42','7cc4d005fdc79f01148991a02bde930cc5e01ab5a71e36918ad5085b0507fcf61f22720bd188dca08ef38a1628b07e9887820e38c28ec69ee505772791f42f04','{"format":1,"study":"trial","lead":"40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19","site":"a","kind":"propose","step":"efb324d4287b1253db1a5841d9947668f4409674dc52e2c69d7fa5f48c28dd75","attempt":1,"k":10,"body":{"kind":"propose","chi_square":[300102,301102,2000000001102],"pnf":[],"names":{"300":"Condition 300","301":"Condition 301"}}}');
INSERT INTO "documents" VALUES('d7e3aba7cc4cc9858e976074850221d2',1798894334542,'develop','1b9e64d7bedbba1b55e8e1ec3592df8c28d23a32cb93c26f5bdb003397e3ae51',1905,'a','develop','a1723b2eb7ad133afc7e58a146f0e01854954aa06b7f79297cdaff219fe9c885',1,NULL,'release','ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42','e3a0ed66f8ebfa0f3b38df7e5992e8e6813aa6676d9639b584bb6b22ca1ff67d41ba6223deef66e1c4d5af952c235c47b51a203d57b92aae39738743514cbc09','{"format":1,"study":"trial","lead":"40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19","site":"a","kind":"develop","step":"a1723b2eb7ad133afc7e58a146f0e01854954aa06b7f79297cdaff219fe9c885","attempt":1,"k":10,"body":{"kind":"develop","model":{"kind":"linear","features":{"analyses":["DemographicsGender","DemographicsAge"],"long_term_start_days":-365,"medium_term_start_days":-180,"short_term_start_days":-30,"end_days":0,"start_days":{},"included_concepts":[],"include_descendants":false,"excluded_concepts":[],"exclude_descendants":false,"included_covariates":[]},"intercept":-1.24,"coefficients":{"1002":0.0157,"8532001":-0.482}},"names":{},"tuning":{},"usable_features":2,"evaluations":[{"group":"target","rows":"test","patients":145,"events":55,"performance":{"discrimination":{"auroc":0.554,"auroc_lower":0.458,"auroc_upper":0.649,"interval":"delong","auprc":0.428},"calibration":{"brier":0.23,"e_avg":0.0408,"e_90":0.0746,"mean_risk":0.365,"in_the_large":0.00909,"intercept":-0.138,"slope":0.73,"slope_se":0.514,"risk_table":[{"lower":0.0,"upper":0.31,"events":15,"non_events":25,"mean_risk":0.27},{"lower":0.31,"upper":0.36,"events":15,"non_events":25,"mean_risk":0.34},{"lower":0.36,"upper":0.4,"events":15,"non_events":15,"mean_risk":0.38},{"lower":0.4,"upper":1.0,"events":15,"non_events":25,"mean_risk":0.45}],"by_age_and_sex":[{"sex":"female","age_from":0,"age_below":60,"events":15,"non_events":25,"mean_risk":0.27},{"sex":"female","age_from":60,"age_below":null,"events":15,"non_events":15,"mean_risk":0.36},{"sex":"male","age_from":0,"age_below":65,"events":15,"non_events":35,"mean_risk":0.38},{"sex":"male","age_from":65,"age_below":null,"events":15,"non_events":15,"mean_risk":0.48}]},"recalibrated":null,"fold_sd":null,"case_mix":{"log_odds_sd":0.336,"model_based_c":0.594}}}],"feature_use":{"patients":595,"carriers":{"1002":595,"8532001":295},"unrecorded_weight":0.0}}}');
INSERT INTO "documents" VALUES('d7e3aba7cc4cc9858e976074850221d2',1798894334588,'develop','278becf6f827b3f64f14d1f1bead135d73edbd40303530bb504a1c042e068207',2125,'a','develop','9b66ef63fc24cb47b9e676088ca7a0331ce1aa7cccf3878df308c585f16d23fe',1,NULL,'release','ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42','034581b4b943456d45530d7ceb16470796bebecd1b79aae772bbf57aee4594d91de2e96011d2ad19bb2b90fafd974e35771e220bd28ef07ff51c758c11f4de02','{"format":1,"study":"trial","lead":"40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19","site":"a","kind":"develop","step":"9b66ef63fc24cb47b9e676088ca7a0331ce1aa7cccf3878df308c585f16d23fe","attempt":1,"k":10,"body":{"kind":"develop","model":{"kind":"linear","features":{"analyses":["DemographicsGender","DemographicsAge","ConditionOccurrenceLongTerm"],"long_term_start_days":-365,"medium_term_start_days":-180,"short_term_start_days":-30,"end_days":0,"start_days":{},"included_concepts":[],"include_descendants":false,"excluded_concepts":[],"exclude_descendants":false,"included_covariates":[]},"intercept":-2.13,"coefficients":{"1002":0.0126,"300102":0.995,"301102":0.876,"307102":-0.0622,"311102":-0.114,"8532001":-0.241,"2000000001102":1.38}},"names":{"300":"Condition 300","301":"Condition 301","307":"Condition 307","311":"Condition 311"},"tuning":{"penalty":0.007},"usable_features":16,"evaluations":[{"group":"target","rows":"test","patients":145,"events":55,"performance":{"discrimination":{"auroc":0.755,"auroc_lower":0.675,"auroc_upper":0.834,"interval":"delong","auprc":0.642},"calibration":{"brier":0.188,"e_avg":0.0323,"e_90":0.0667,"mean_risk":0.385,"in_the_large":-0.0944,"intercept":-0.0611,"slope":1.08,"slope_se":0.219,"risk_table":[{"lower":0.0,"upper":0.33,"events":15,"non_events":55,"mean_risk":0.21},{"lower":0.33,"upper":0.41,"events":15,"non_events":15,"mean_risk":0.37},{"lower":0.41,"upper":1.0,"events":35,"non_events":25,"mean_risk":0.63}],"by_age_and_sex":[{"sex":"female","age_from":0,"age_below":60,"events":15,"non_events":25,"mean_risk":0.35},{"sex":"female","age_from":60,"age_below":null,"events":15,"non_events":15,"mean_risk":0.42},{"sex":"male","age_from":0,"age_below":65,"events":15,"non_events":35,"mean_risk":0.36},{"sex":"male","age_from":65,"age_below":null,"events":15,"non_events":15,"mean_risk":0.47}]},"recalibrated":null,"fold_sd":null,"case_mix":{"log_odds_sd":0.951,"model_based_c":0.741}}}],"feature_use":{"patients":595,"carriers":{"1002":595,"300102":175,"301102":185,"307102":185,"311102":185,"8532001":295,"2000000001102":185},"unrecorded_weight":0.0}}}');
CREATE TABLE invitations (
	token_digest TEXT NOT NULL, 
	lead TEXT, 
	name TEXT NOT NULL, 
	expires BIGINT NOT NULL, 
	used_by TEXT, 
	PRIMARY KEY (token_digest), 
	FOREIGN KEY(lead) REFERENCES leads ("key")
);
INSERT INTO "invitations" VALUES('b836551d151997e9d2f0c865a4fda2042bb8e67568550d3854576eea6a922e11',NULL,'lead',1800103933,'40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19');
INSERT INTO "invitations" VALUES('d885c2e89465ccf2331cd8d02d5161053bda53e196dde4b11a450a81972bfa4d','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','a',1800103933,'ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42');
INSERT INTO "invitations" VALUES('601b5bb6851c5cb90d0cf8188a77dd6f3dcc7b722a81ef40bd8baf96fa6376e2','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','b',1800103933,'93e18e362a09d1855302aee96bbba03ce4f3f1cd1a81be476dda22ec803a7c41');
INSERT INTO "invitations" VALUES('21cf68b86701ae047d19d9a71226eea2f38ba88180c40d68cb245b5dae3cc22b','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','c',1800103933,'fc39eb32a7e3ab32a5f539ef553d367e78609a46bf4685afa359e151cd9e50e5');
CREATE TABLE leads (
	"key" TEXT NOT NULL, 
	name TEXT NOT NULL, 
	revoked BOOLEAN NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "leads" VALUES('40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','lead',0);
CREATE TABLE nonces (
	digest TEXT NOT NULL, 
	expires BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE passes (
	token_digest TEXT NOT NULL, 
	purpose TEXT NOT NULL, 
	lead TEXT NOT NULL, 
	study TEXT, 
	expires BIGINT NOT NULL, 
	PRIMARY KEY (token_digest), 
	FOREIGN KEY(lead) REFERENCES leads ("key")
);
CREATE TABLE roster (
	study TEXT NOT NULL, 
	site TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	shared_kinds TEXT NOT NULL, 
	widened_in INTEGER NOT NULL, 
	position BIGINT NOT NULL, 
	removed_in INTEGER, 
	farewell BIGINT, 
	PRIMARY KEY (study, site), 
	FOREIGN KEY(study) REFERENCES studies (id)
);
INSERT INTO "roster" VALUES('d7e3aba7cc4cc9858e976074850221d2','a','ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42','consent develop propose',1,1798894334511,NULL,NULL);
INSERT INTO "roster" VALUES('d7e3aba7cc4cc9858e976074850221d2','b','93e18e362a09d1855302aee96bbba03ce4f3f1cd1a81be476dda22ec803a7c41','consent develop propose',1,0,NULL,NULL);
INSERT INTO "roster" VALUES('d7e3aba7cc4cc9858e976074850221d2','c','fc39eb32a7e3ab32a5f539ef553d367e78609a46bf4685afa359e151cd9e50e5','consent develop propose',1,0,NULL,NULL);
CREATE TABLE sites (
	"key" TEXT NOT NULL, 
	lead TEXT NOT NULL, 
	name TEXT NOT NULL, 
	revoked BOOLEAN NOT NULL, 
	last_contact BIGINT, 
	PRIMARY KEY ("key", lead), 
	FOREIGN KEY(lead) REFERENCES leads ("key")
);
INSERT INTO "sites" VALUES('ac0486d06ea8bf1364d31c3dee91d3e69ee5a3cd0451b93ce06053eac4fc4f42','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','a',0,1798894334);
INSERT INTO "sites" VALUES('93e18e362a09d1855302aee96bbba03ce4f3f1cd1a81be476dda22ec803a7c41','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','b',0,1798894334);
INSERT INTO "sites" VALUES('fc39eb32a7e3ab32a5f539ef553d367e78609a46bf4685afa359e151cd9e50e5','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','c',0,1798894334);
CREATE TABLE studies (
	id TEXT NOT NULL, 
	lead TEXT NOT NULL, 
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	version_position BIGINT NOT NULL, 
	position BIGINT NOT NULL, 
	shared_position BIGINT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(lead) REFERENCES leads ("key")
);
INSERT INTO "studies" VALUES('d7e3aba7cc4cc9858e976074850221d2','40a7ee98dda1ed81b19336dbf8c5ba9ecf41ad4cdcf8f7040b097551d35fea19','trial',1,1798894333633,1798894334588,1798894334588);
CREATE INDEX ix_studies_lead ON studies (lead);
CREATE INDEX ix_roster_key ON roster ("key");
CREATE UNIQUE INDEX ix_documents_digest ON documents (study, digest);
CREATE INDEX ix_documents_audience ON documents (study, audience, position);
CREATE INDEX ix_nonces_expires ON nonces (expires);
COMMIT;
PRAGMA user_version = 0;
