// What all parts of the page share: the subjects, and where the user is, which the address holds.

export const model = { subjects: [], home: "", first: 0, last: 0, newest: 0, unlisted: 0 };

export const where = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

export function go(place) {
  location.hash = link(place);
}

// note records a selection in the address, without a page of history for it.
export const note = (change) => history.replaceState(null, "", link({ ...where(), ...change }));

export const subjectById = (id) => model.subjects.find((s) => s.id === id);

// ownerOf returns the subject whose checkpoints are kept under a key: the preferred one if it is such.
export const ownerOf = (key, preferred) => (preferred?.key === key ? preferred : model.subjects.find((s) => s.key === key));

// actor returns the subject through which to restore or fork. A folder outlasts the sandboxes that worked in it.
export function actor(subject) {
  if (subject?.kind === "sandbox" && subject.status !== "running") return subjectById(subject.path);
  return subject?.kind === "embedded" ? undefined : subject;
}
