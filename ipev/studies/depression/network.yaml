# Sites follow Table 3 of the paper, and incidences its Table 1. The risk functions are invented.
visits: 27
prevalence:
  440383: 0 # The index date is the first record of depression.
  436665: 0 # bipolar disorder
  435783: 0 # schizophrenia

entry:
  - concepts: {440383: 1, 4282096: 2}
  - concepts: {739138: 28, 715939: 20, 797617: 14, 755695: 14, 750982: 12, 715259: 7, 743670: 5}
    days: [0, 30]

misfits:
  short history: {share: 0.02, history: [0, 364]}
  untreated: {share: 0.02, without: [21604686]}
  psychosis: {share: 0.01, events: [{concepts: {436665: 3, 435783: 1}, days: [-360, 0]}]}

outcomes:
  open-angle-glaucoma:
    concepts: {441284: 1}
    confirmed_after: [7, 90]
    specialty: 38004463
    incidence: {commercial: 0.00035, medicare: 0.00317, medicaid: 0.00019}
    effects: {age: 0.5, senses: 0.2, 437541: 2.1, 375545: 0.8, 201826: 0.5}
  acute-liver-injury:
    concepts: {4245975: 2, 4337543: 1}
    visit: 9201
    unless: [4245975, 4212540, 433753]
    incidence: {commercial: 0.00037, medicare: 0.00042, medicaid: 0.00065}
    effects: {habits: 0.3, 438120: 1.3, 443392: 1.0, 4209423: 0.8, 200219: 0.7}
  ventricular-arrhythmia:
    concepts: {4103295: 2, 437894: 1, 321042: 3}
    visit: 9201
    incidence: {commercial: 0.00059, medicare: 0.00399, medicaid: 0.00220}
    effects: {age: 0.25, female: -0.5, 316139: 1.6, 321319: 1.6, 317576: 0.9, 46271022: 0.8}
  ischaemic-stroke:
    concepts: {443454: 1}
    visit: 9201
    incidence: {commercial: 0.00076, medicare: 0.00716, medicaid: 0.00125}
    effects: {age: 0.4, 373503: 1.8, 313217: 1.0, 320128: 0.8, 201826: 0.7, 4209423: 0.8}
  myocardial-infarction:
    concepts: {312327: 1}
    visit: 9201
    unless: [312327]
    incidence: {commercial: 0.00098, medicare: 0.00671, medicaid: 0.00193}
    effects: {age: 0.4, female: -0.6, 317576: 1.4, 4209423: 1.0, 201826: 0.7, 320128: 0.5}
  gastrointestinal-haemorrhage:
    concepts: {192671: 1}
    visit: 9201
    incidence: {commercial: 0.00102, medicare: 0.00598, medicaid: 0.00192}
    effects: {age: 0.2, 1310149: 1.3, 433753: 1.4, 4212540: 1.2, 439777: 0.9, 318800: 0.5}
  delirium:
    concepts: {373995: 1}
    visit: 9203
    incidence: {commercial: 0.00197, medicare: 0.00806, medicaid: 0.00341}
    effects: {age: 0.15, nerves: 0.2, 4182210: 1.7, 433753: 1.6, 438120: 1.3, 21604565: 0.7}
  seizure:
    concepts: {377091: 1}
    visit: 9203
    incidence: {commercial: 0.00299, medicare: 0.00581, medicaid: 0.00799}
    effects: {age: -0.15, nerves: 0.3, 433753: 1.4, 381591: 1.2, 797399: 0.8, 378253: 0.7}
  decreased-libido:
    concepts: {436246: 1}
    incidence: {commercial: 0.00332, medicare: 0.00081, medicaid: 0.00172}
    effects: {female: -0.7, 4223659: 0.9, 4036803: 0.5, 442077: 0.4, 4182210: -1.3}
  alopecia:
    concepts: {133280: 1}
    incidence: {commercial: 0.00515, medicare: 0.00465, medicaid: 0.00495}
    effects: {female: 1.4, skin: 0.25, 140673: 0.5, 436070: 0.5, 903963: 0.5}
  hyponatraemia:
    concepts: {435515: 1}
    incidence: {commercial: 0.00526, medicare: 0.02657, medicaid: 0.01118}
    effects: {age: 0.25, kidney: 0.2, 433753: 1.4, 974166: 0.9, 443392: 0.9, 201826: 0.7}
  fracture:
    concepts: {75053: 1}
    visit: 9203
    incidence: {commercial: 0.00544, medicare: 0.02529, medicaid: 0.00869}
    effects: {age: 0.15, pain: 0.2, 80502: 1.2, 433753: 1.0, 21604254: 0.5, 433316: 0.5}
  vertigo:
    concepts: {439383: 1}
    incidence: {commercial: 0.00609, medicare: 0.01296, medicaid: 0.00517}
    effects: {age: 0.2, female: 0.5, 433316: 1.6, 318736: 0.7, 377889: 0.7}
  tinnitus:
    concepts: {377575: 1}
    incidence: {commercial: 0.00624, medicare: 0.01133, medicaid: 0.00590}
    effects: {age: 0.15, 377889: 1.4, 433316: 0.8, 24134: 0.5, 442077: 0.4}
  hypotension:
    concepts: {317002: 1}
    incidence: {commercial: 0.00834, medicare: 0.03976, medicaid: 0.01989}
    effects: {age: 0.2, heart: 0.2, 46271022: 0.9, 316139: 0.9, 439777: 0.8, 443392: 0.8}
  hypothyroidism:
    concepts: {140673: 1}
    confirmed_after: [7, 60]
    incidence: {commercial: 0.01223, medicare: 0.02394, medicaid: 0.01123}
    effects: {age: 0.2, female: 0.9, 4223659: 0.8, 432867: 0.4, 433736: 0.4}
  suicidal-thoughts:
    concepts: {4273391: 4, 4219484: 1}
    visit: 9203
    incidence: {commercial: 0.02044, medicare: 0.00617, medicaid: 0.04626}
    effects: {age: -0.4, mind: 0.2, 433753: 1.4, 766814: 1.2, 4209423: 0.7, 436962: 0.5}
  constipation:
    concepts: {75860: 1}
    incidence: {commercial: 0.02134, medicare: 0.04703, medicaid: 0.04347}
    effects: {female: 0.4, gut: 0.2, 200219: 0.8, 75576: 0.9, 21604254: 0.7, 443392: 0.7}
  diarrhoea:
    concepts: {196523: 1}
    incidence: {commercial: 0.02975, medicare: 0.04489, medicaid: 0.04620}
    effects: {gut: 0.25, 75576: 1.2, 200219: 0.8, 1503297: 0.7, 318800: 0.4}
  nausea:
    concepts: {31967: 1}
    incidence: {commercial: 0.03951, medicare: 0.04861, medicaid: 0.07103}
    effects: {age: -0.2, female: 0.5, gut: 0.2, 1000560: 1.0, 200219: 0.8, 318736: 0.7, 4273629: 1.3}
  insomnia:
    concepts: {436962: 1}
    incidence: {commercial: 0.04161, medicare: 0.04253, medicaid: 0.05950}
    effects: {mind: 0.15, 744740: 1.8, 442077: 0.7, 21604565: 0.7, 4223659: 0.5, 436096: 0.5}
  # Nothing predicts these two, so any honest estimate of their AUROC is 0.5.
  noise-common:
    concepts: {2100000001: 1}
    incidence: {commercial: 0.04, medicare: 0.04, medicaid: 0.04}
  noise-rare:
    concepts: {2100000002: 1}
    incidence: {commercial: 0.004, medicare: 0.004, medicaid: 0.004}

sites:
  commercial:
    source: claims
    people: 500000
    demo_people: 14000
    years: [2001, 2018]
    age: {mean: 40, sd: 15, span: [8, 65]}
    female: 0.69
    mean_history: 1474
    prevalence: {438112: 0.211, 4329041: 0.601, 442077: 0.413, 4170143: 0.159, 4182210: 0.0004,
      433736: 0.105, 201820: 0.089, 316866: 0.247, 321588: 0.092, 432867: 0.233}
  medicare:
    source: claims
    people: 160956
    demo_people: 4000
    years: [2001, 2018]
    age: {mean: 75, sd: 7.8, span: [64, 100]}
    female: 0.68
    mean_history: 1585
    prevalence: {438112: 0.457, 4329041: 0.744, 442077: 0.286, 4170143: 0.12, 4182210: 0.009,
      433736: 0.106, 201820: 0.27, 316866: 0.69, 321588: 0.465, 432867: 0.563}
    unrecorded: [4036803]
  medicaid:
    source: claims
    people: 539813
    demo_people: 6000
    years: [2007, 2018]
    age: {mean: 34, sd: 16.6, span: [6, 90]}
    female: 0.729
    mean_history: 1244
    prevalence: {438112: 0.134, 4329041: 0.728, 442077: 0.508, 4170143: 0.222, 4182210: 0.001,
      433736: 0.179, 201820: 0.135, 316866: 0.294, 321588: 0.14, 432867: 0.198}
    race: {8527: 0.62, 8516: 0.22}
    ethnicity: {38003563: 0.03}
    recode: {4209423: 437264}
