// What one attack on one photo shows, and no more than that.

const ONE_PHOTO = "One photo proves little: an evaluation measures many.";
const NEXT = "This attacker did not have the defence. Now try one who has the whole defence.";

/**
 * `threat` is an entry of `/info`. Each pair holds the answers before and after the attack.
 * `hardened` is the epsilon, in 255ths, that the classifier was hardened for, or else 0.
 */
export function verdict(threat, [bare, fooled], [defended, rinsed], hardened) {
  const say = (tone, headline, text) => ({ tone, headline, text });
  if (defended.class_id !== bare.class_id) {
    const text = `Before any attack, the classifier alone said “${bare.label}” and the defended one “${defended.label}”.`;
    return say("neutral", "This photo is no fair test.", `${text} Choose one on which they agree.`);
  }
  if (rinsed.class_id !== defended.class_id) {
    const why = threat.name === "adaptive" && !hardened ? "Expect this from an attacker who has the whole defence." : ONE_PHOTO;
    return say("bad", "The attack beat the defence.", `The defended answer went from “${defended.label}” to “${rinsed.label}”. ${why}`);
  }
  if (threat.name === "adaptive" && hardened) {
    const text = `The answer is still “${rinsed.label}”, though the attacker had every weight. It was hardened for ${hardened}/255.`;
    return say("good", "The hardened classifier held.", `${text} ${ONE_PHOTO}`);
  }
  if (threat.targets_defence) {
    const text = `The answer is still “${rinsed.label}”, but that is no guarantee. More steps or a larger epsilon may well win.`;
    return say("neutral", "The defence held, this once.", text);
  }
  if (fooled.class_id === bare.class_id) {
    const text = `Even the classifier alone still says “${bare.label}”, so this shows nothing about the defence. Try a larger epsilon.`;
    return say("neutral", "The attack failed by itself.", text);
  }
  const text = `The classifier alone went from “${bare.label}” to “${fooled.label}”. With the defence, it is “${rinsed.label}” again.`;
  return say("good", hardened ? "The defence withstood this attack." : "Purifying undid this attack.", `${text} ${NEXT}`);
}
