// Text search over boxes. The query "chairs by the window" matches chairs, not objects whose captions mention a chair.
const singularizeWord = (word) =>
  word.replace(/ies$/, "y").replace(/lves$/, "lf").replace(/(ch|sh|x|ss)es$/, "$1").replace(/(?<=\p{L}[^s])s$/u, "");
const tokenizeText = (text) => (text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? []).map(singularizeWord);

function createSearchFilter(query, boxes) {
  const terms = tokenizeText(query), matchesText = (text, term) => tokenizeText(text).some((token) => token.startsWith(term));
  // "shelf" matches the suffix of "bookshelf". Only the last term can be incomplete, so only it matches a label's prefix.
  const matchesLabel = (label, term) => tokenizeText(label).some((token) =>
    token === term || (term.length > 3 && token.endsWith(term)) || (term === terms.at(-1) && token.startsWith(term)));
  const labelTerm = terms.find((term) => boxes.some((box) => matchesLabel(box.label, term)));
  return (box) => terms.every((term) =>
    term === labelTerm ? matchesLabel(box.label, term) : matchesText(`${box.label} ${box.caption}`, term));
}
