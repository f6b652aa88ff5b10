# Sites follow Tables 1 and 2 of the paper. The risk function is invented.
visits: 10.5
prevalence:
  201826: 0.97 # type 2 diabetes
  316866: 0.66 # hypertension
  432867: 0.64 # hyperlipidaemia
  433736: 0.21 # obesity
  317576: 0.1 # coronary arteriosclerosis
  956874: 0.08 # furosemide
  # Only misfits have what the target cohort excludes.
  316139: 0 # heart failure
  201254: 0 # type 1 diabetes
  21600713: 0 # insulins
  21600749: 0 # sulfonylureas
  1580747: 0 # sitagliptin

entry:
  - concepts: {1560171: 30, 1597756: 22, 1580747: 20, 1525215: 8, 1547504: 2, 40166035: 3,
      40239216: 3, 40170911: 4, 1583722: 2, 45774435: 1, 43526465: 3, 44785829: 1, 45774751: 1}
  - {concepts: {1503297: 1}, days: [-360, -31]} # metformin
  - {concepts: {201826: 1}, days: [-360, -1]} # type 2 diabetes

misfits:
  short history: {share: 0.02, history: [40, 364]}
  no metformin: {share: 0.02, without: [1503297]}
  no diagnosis: {share: 0.01, without: [201820, 442793]}
  type 1 diabetes: {share: 0.01, events: [{concepts: {201254: 1}, days: [-360, 0]}]}
  insulin:
    share: 0.02
    events: [{concepts: {1502905: 4, 46272451: 1, 4204673: 1}, days: [-360, -1]}]
  heart failure: {share: 0.02, events: [{concepts: {319835: 1}, days: [-360, 0]}]}
  # These count as the outcome, though the target cohort lets them in.
  prior outcome: {share: 0.005, events: [{concepts: {195556: 1, 314378: 1}, days: [-60, -1]}]}

outcomes:
  heart-failure:
    concepts: {319835: 6, 316139: 3, 314378: 1}
    visit: 9201
    incidence: {commercial: 0.01631, medicaid: 0.04098, medicare: 0.07391, all-ages: 0.04695,
      ehr: 0.02312}
    effects:
      age: 0.33
      female: -0.2
      heart: 0.15
      kidney: 0.05
      956874: 0.95 # furosemide
      317576: 0.65 # coronary arteriosclerosis
      313217: 0.75 # atrial fibrillation
      321319: 1 # cardiomyopathy
      255573: 0.65 # chronic obstructive lung disease
      46271022: 0.5 # chronic kidney disease
      312437: 0.5 # dyspnoea
      433595: 0.45 # oedema
      434005: 0.6 # morbid obesity
      4209423: 0.5 # nicotine dependence
      320128: 0.3 # essential hypertension
      1346823: 0.45 # carvedilol
      4281749: 0.35 # heart valve disorder
      321052: 0.3 # peripheral vascular disease
      443730: 0.3 # diabetic neuropathy
      439777: 0.15 # anaemia
      432867: -0.3 # hyperlipidaemia
      4036803: -0.4 # general examination

sites:
  commercial:
    source: claims
    people: 112989
    demo_people: 13000
    years: [2001, 2017]
    age: {mean: 53, sd: 8, span: [18, 65]}
    female: 0.46
    effects: {age: 0.1}
  medicaid:
    source: claims
    people: 15860
    demo_people: 5500
    years: [2007, 2016]
    age: {mean: 50, sd: 12, span: [18, 90]}
    female: 0.64
    race: {8527: 0.5, 8516: 0.32}
    ethnicity: {38003563: 0.04}
    prevalence: {4209423: 0.26, 255573: 0.12, 433736: 0.33}
    effects: {age: -0.2}
    recode: {4209423: 437264}
    unrecorded: [3004249, 3038553]
  medicare:
    source: claims
    people: 22433
    demo_people: 4500
    years: [2001, 2017]
    age: {mean: 73, sd: 6, span: [64, 99]}
    female: 0.48
    prevalence: {316866: 0.76, 317576: 0.2, 956874: 0.12}
    effects: {age: 0.25, heart: -0.15, 956874: -0.3, 317576: -0.3, 46271022: -0.2}
    unrecorded: [3004249, 3038553, 4036803]
  all-ages:
    source: claims
    people: 92272
    demo_people: 6000
    years: [2001, 2017]
    age: {mean: 63, sd: 13, span: [18, 90]}
    female: 0.48
    race: {8527: 0.58, 8516: 0.13, 8515: 0.05}
    ethnicity: {38003563: 0.16, 38003564: 0.76}
    recode: {317576: 40481919}
  ehr:
    source: records
    people: 159633
    demo_people: 11000
    years: [2007, 2017]
    age: {mean: 58, sd: 12, span: [18, 89]}
    female: 0.49
    race: {8527: 0.78, 8516: 0.12, 8515: 0.03}
    ethnicity: {38003563: 0.07, 38003564: 0.85}
    effects: {age: 0.05}
    recode: {317576: 764123, 312437: 4305080}
