for (const player of document.querySelectorAll(".player")) {
  const figures = [...player.querySelectorAll("figure")];
  const times = figures.map(figure => Number(figure.dataset.time));
  const slider = player.querySelector("input"), button = player.querySelector("button");
  const timeline = player.querySelector(".timeline");
  const start = Number(player.dataset.start), span = Number(player.dataset.end) - start;
  let playing = null;
  const axis = () => axes[matchMedia(narrow).matches ? "narrow" : "wide"];
  const show = chosen => {
    const [left, right] = axis();
    figures.forEach((figure, index) => { figure.hidden = index !== chosen; });
    slider.value = chosen;
    timeline.querySelector(".cursor").style.left = `${100 * (left + (right - left) * (times[chosen] - start) / span)}%`;
  };
  const pause = () => {
    clearInterval(playing);
    playing = null;
    button.textContent = "Play";
  };
  const jump = time => {
    const gaps = times.map(other => Math.abs(other - time));
    pause();
    show(gaps.indexOf(Math.min(...gaps)));
  };
  button.addEventListener("click", () => {
    if (playing !== null) return pause();
    if (slider.valueAsNumber === figures.length - 1) show(0);
    button.textContent = "Pause";
    playing = setInterval(() => slider.valueAsNumber < figures.length - 1 ? show(slider.valueAsNumber + 1) : pause(), 250);
  });
  slider.addEventListener("input", () => { pause(); show(slider.valueAsNumber); });
  timeline.addEventListener("click", event => {
    const box = timeline.getBoundingClientRect(), [left, right] = axis();
    jump(start + span * ((event.clientX - box.left) / box.width - left) / (right - left));
  });
  for (const link of player.closest("section").querySelectorAll("[data-jump]")) {
    link.addEventListener("click", () => jump(Number(link.dataset.jump)));
  }
  // After Back, a browser may restore the slider without saying so.
  const refresh = () => show(figures.findIndex(figure => !figure.hidden));
  addEventListener("pageshow", () => setTimeout(refresh));
  addEventListener("resize", refresh);
  refresh();
}
