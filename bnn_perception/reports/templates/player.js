for (const player of document.querySelectorAll(".player")) {
  const figures = [...player.querySelectorAll("figure")];
  const slider = player.querySelector("input");
  const timeline = player.querySelector(".timeline");
  const start = Number(player.dataset.start), span = Number(player.dataset.end) - start;
  const places = figures.map(figure => axisLeft + (axisRight - axisLeft) * (figure.dataset.time - start) / span);
  const show = chosen => {
    figures.forEach((figure, index) => { figure.hidden = index !== chosen; });
    slider.value = chosen;
    timeline.querySelector(".cursor").style.left = `${100 * places[chosen]}%`;
  };
  slider.addEventListener("input", () => show(slider.valueAsNumber));
  timeline.addEventListener("click", event => {
    const box = timeline.getBoundingClientRect();
    const gaps = places.map(place => Math.abs(place - (event.clientX - box.left) / box.width));
    show(gaps.indexOf(Math.min(...gaps)));
  });
  show(figures.findIndex(figure => !figure.hidden));
}
