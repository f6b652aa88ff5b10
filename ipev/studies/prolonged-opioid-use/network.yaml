# Sites follow Table 1 of the paper. The risk function is invented.
visits: 16
lookback: 180
leave_early: 0.03

entry:
  - concepts: &surgery {4198190: 6, 4242997: 3, 4163971: 9, 4073526: 6, 4286804: 12, 4127886: 5,
      4297990: 2, 4096783: 4, 4096461: 5, 4144721: 1, 4164907: 4, 4070880: 5, 4096152: 2,
      4145274: 6, 4208113: 10, 43531648: 14, 4223088: 6}
    visit: 9201
  - concepts: &opioids {1124957: 30, 1174888: 22, 1103314: 14, 1110410: 10, 1154029: 8,
      1126658: 7, 1201620: 7, 1102527: 1, 1103640: 1}
    days: [1, 20]
  - {concepts: {4203722: 1}, days: [-360, -30], times: 2}
  - {concepts: {4203722: 1}, days: [30, 170], times: 2}

misfits:
  before 2008: {share: 0.02, years: [2005, 2007]}
  day surgery: {share: 0.02, without: [4301351], events: [{concepts: *surgery}]}
  no opioid: {share: 0.02, without: [21604254]}
  child: {share: 0.01, age: [10, 17]}
  no visits before: {share: 0.02, history: [0, 29]}
  no visits after: {share: 0.01, follow_up: [0, 29]}
  second surgery: {share: 0.05, events: [{concepts: *surgery, days: [61, 213], visit: 9201}]}
  death: {share: 0.03, follow_up: [60, 365], dies: true}

outcomes:
  prolonged-opioid-use:
    concepts: *opioids
    days: [90, 180]
    unless: []
    incidence: {us-west: 0.146, us-east: 0.22, uk: 0.442, korea: 0.158, finland: 0.218}
    effects:
      age: -0.08
      female: 0.1
      pain: 0.22
      1103640: 1.6 # methadone
      438120: 1.3 # opioid dependence
      432851: 1.3 # secondary malignancy
      1110410: 0.9 # morphine
      1154029: 0.8 # fentanyl
      1124957: 0.6 # oxycodone
      1103314: 0.5 # tramadol
      436096: 0.7 # chronic pain
      734354: 0.7 # pregabalin
      80809: 0.6 # rheumatoid arthritis
      797399: 0.4 # gabapentin
      4112853: 0.4 # breast cancer
      4209423: 0.35 # nicotine dependence
      440383: 0.25 # depression
      21604565: 0.3 # benzodiazepines
      194133: 0.2 # low back pain
      4079749: -0.4 # osteoarthritis of hip
      4036803: -0.3 # general examination

sites:
  us-west:
    source: records
    people: 41929
    demo_people: 6000
    years: [2008, 2019]
    age: {mean: 57.3, sd: 16.5, span: [18, 89]}
    female: 0.556
    race: {8515: 0.133, 8516: 0.036, 8527: 0.649, 8557: 0.009, 8657: 0.004}
    ethnicity: {38003563: 0.135, 38003564: 0.849}
    prevalence: {201820: 0.177, 440383: 0.173, 433736: 0.18}
    effects: {1174888: 0.4, 778711: 0.3} # hydrocodone, cyclobenzaprine
  uk:
    source: records
    people: 31932
    demo_people: 4000
    years: [2008, 2019]
    age: {mean: 54.1, sd: 16.2, span: [18, 89]}
    female: 0.726
    race: {8515: 0.001, 8516: 0.004, 8527: 0.312}
    prevalence: {201820: 0.107, 440383: 0.072, 433736: 0.009, 1201620: 0.3, 1174888: 0}
    effects: {1201620: 1.3, 80180: 0.4} # codeine, osteoarthritis
    recode: {436096: 4329041, 194133: 134736, 4209423: 437264, 433736: 4215968}
  korea:
    source: records
    people: 7295
    demo_people: 3000
    years: [2008, 2019]
    age: {mean: 59.0, sd: 14.8, span: [18, 89]}
    female: 0.49
    race: {8515: 0.985}
    prevalence: {201820: 0.206, 440383: 0.016, 433736: 0.004, 443392: 0.25, 438120: 0}
    effects: {4273629: 1.0, 443392: 0.4} # chemotherapy, cancer
    recode: {436096: 4329041}
    unrecorded: [4209423]
  finland:
    source: records
    people: 3934
    demo_people: 2500
    years: [2008, 2019]
    age: {mean: 57.3, sd: 15.1, span: [18, 89]}
    female: 0.546
    race: {8527: 1.0}
    prevalence: {201820: 0.236, 440383: 0.058, 433736: 0.032, 1201620: 0.18, 1174888: 0}
    effects: {1201620: 0.9, 744740: 0.6} # codeine, zolpidem
    recode: {194133: 134736, 4209423: 437264}
    unrecorded: [4036803]
  us-east:
    source: records
    people: 23100
    demo_people: 3000
    late: true
    years: [2008, 2019]
    age: {mean: 57.7, sd: 16.8, span: [18, 89]}
    female: 0.595
    race: {8515: 0.024, 8516: 0.121, 8527: 0.469, 8557: 0.005, 8657: 0.001}
    ethnicity: {38003563: 0.265, 38003564: 0.477}
    prevalence: {201820: 0.265, 440383: 0.083, 433736: 0.075}
    effects: {1103314: -0.3, 442077: 0.3} # tramadol, anxiety
    unrecorded: [436096, 438120]
