columns:
  bandit2arm: {subject: id, choice: choice, reward: [pay1, pay2], trial: trial, session: session}
  banditNarm: {subject: id, choice: choice, reward: [pay1, pay2, pay3, pay4], trial: trial, session: session}
  cues: {subject: id, choice: choice, reward: [pay1, pay2], trial: trial, session: session, block: block, shown: [left, right]}
  bandit2arm_rt: {subject: id, choice: choice, rt: rt, reward: [pay1, pay2], trial: trial, session: session}
  banditNarm_gain_loss: {subject: id, choice: choice, gain: [gain1, gain2, gain3, gain4], loss: [loss1, loss2, loss3, loss4], trial: trial, session: session}
  gonogo: {subject: id, choice: choice, reward: [pay1, pay2], trial: trial, session: session}
  igt: {subject: id, choice: choice, reward: [pay1, pay2, pay3, pay4], trial: trial, session: session}
  bandit4arm_restless: {subject: id, choice: choice, reward: [pay1, pay2, pay3, pay4], trial: trial, session: session}
  prl: {subject: id, choice: choice, reward: [pay1, pay2], trial: trial, session: session}
  pst: {subject: id, choice: choice, reward: [pay1, pay2], trial: trial, session: session, shown: [left, right]}
  twostep: {subject: id, choice: choice, state2: state2, choice2: choice2, reward: [pay1, pay2, pay3, pay4], trial: trial, session: session}
cases:
  - {family: bandit2arm_delta, data: bandit2arm, values: {alpha: 0.37, tau: 2.8, q0: 0.39}, loglik: -52.210611525}
  - {family: bandit2arm_dual, data: bandit2arm, values: {Arew: 0.33, Apun: 0.29, tau: 3.5, q0: 0.53}, loglik: -55.165590571}
  - {family: banditNarm_delta, data: banditNarm, values: {A: 0.38, tau: 3.0, q0: 0.6}, loglik: -114.658847249}
  - {family: biased_random, data: bandit2arm, values: {bias: 0.49, bias2: -0.3, bias3: 0.21}, loglik: -54.889132049}
  - {family: win_stay_lose_shift, data: bandit2arm, values: {stay: 0.81, shift: 0.63}, loglik: -54.823855355}
  - {family: choice_kernel, data: bandit2arm, values: {alpha: 0.26, tau: 1.7}, loglik: -50.605674263}
  - {family: cue_learner, data: cues, values: {alpha: 0.31, beta: 0.14}, loglik: -22.924347513}
  - {family: td, data: cues, values: {alpha: 0.29, beta: 0.13}, loglik: -23.699948746}
  - {family: rstd, data: cues, values: {alphaN: 0.17, alphaP: 0.42, beta: 0.16}, loglik: -23.073583497}
  - {family: utility, data: cues, values: {alpha: 0.31, beta: 0.14, gamma: 0.85}, loglik: -27.953192894}
  - {family: rlddm, data: bandit2arm_rt, values: {alpha: 0.42, drift: 2.6, bs: 1.6, ndt: 0.17, bias: 0.49, q0: 0.41}, loglik: -90.396193353}
  - {family: banditNarm_4par, data: banditNarm_gain_loss, values: {Arew: 0.38, Apun: 0.25, R: 8.4, P: 6.0, q0: 0.73}, loglik: -80.653606348}
  - {family: banditNarm_lapse, data: banditNarm_gain_loss, values: {Arew: 0.41, Apun: 0.23, R: 9.2, P: 5.6, xi: 0.11, q0: 0.4}, loglik: -80.779256236}
  - {family: banditNarm_2par_lapse, data: banditNarm_gain_loss, values: {Arew: 0.34, Apun: 0.3, xi: 0.086, q0: 0.57}, loglik: -102.22339869}
  - {family: banditNarm_singleA_lapse, data: banditNarm_gain_loss, values: {A: 0.25, R: 10.0, P: 6.7, xi: 0.087, q0: 0.73}, loglik: -80.91189289}
  - {family: banditNarm_lapse_decay, data: banditNarm_gain_loss, values: {Arew: 0.29, Apun: 0.23, R: 7.9, P: 5.9, xi: 0.12, d: 0.18, q0: 0.44}, loglik: -80.702096888}
  - {family: bandit4arm_4par, data: banditNarm_gain_loss, values: {Arew: 0.31, Apun: 0.21, R: 9.3, P: 5.6, q0: 0.6}, loglik: -81.010997329}
  - {family: bandit4arm_lapse, data: banditNarm_gain_loss, values: {Arew: 0.31, Apun: 0.3, R: 8.6, P: 5.2, xi: 0.11, q0: 0.76}, loglik: -80.155171785}
  - {family: bandit4arm_2par_lapse, data: banditNarm_gain_loss, values: {Arew: 0.34, Apun: 0.3, xi: 0.1, q0: 0.46}, loglik: -102.332773654}
  - {family: bandit4arm_singleA_lapse, data: banditNarm_gain_loss, values: {A: 0.32, R: 11.0, P: 7.1, xi: 0.098, q0: 0.65}, loglik: -81.551744817}
  - {family: bandit4arm_lapse_decay, data: banditNarm_gain_loss, values: {Arew: 0.35, Apun: 0.25, R: 10.0, P: 5.8, xi: 0.11, d: 0.22, q0: 0.76}, loglik: -82.020468796}
  - {family: gng_m1, data: gonogo, values: {xi: 0.081, ep: 0.22, rho: 7.0, q0: 0.78}, loglik: -54.267315177}
  - {family: gng_m2, data: gonogo, values: {xi: 0.077, ep: 0.24, b: 0.79, rho: 7.1, q0: 0.29}, loglik: -54.915046972}
  - {family: gng_m3, data: gonogo, values: {xi: 0.13, ep: 0.24, b: 0.69, pi: 0.3, rho: 5.4, q0: 0.68}, loglik: -53.270104141}
  - {family: gng_m4, data: gonogo, values: {xi: 0.13, ep: 0.18, b: 0.52, pi: 0.29, rhoRew: 7.0, rhoPun: 4.2, q0: 0.64}, loglik: -52.982285894}
  - {family: igt_pvl_delta, data: igt, values: {alpha: 0.21, shape: 0.43, lambda: 1.3, tau: 1.7, q0: 0.65}, loglik: -106.813589035}
  - {family: igt_pvl_decay, data: igt, values: {A: 0.7, alpha: 0.56, cons: 0.52, lambda: 1.4, q0: 0.24}, loglik: -109.711428001}
  - {family: igt_vpp, data: igt, values: {A: 0.19, alpha: 0.49, cons: 1.7, lambda: 1.2, epP: 0.34, epN: -0.46, K: 0.56, w: 0.46, q0: 0.27}, loglik: -117.554981585}
  - {family: igt_orl, data: igt, values: {Arew: 0.27, Apun: 0.1, k: 0.51, betaF: 1.7, betaP: 0.87, q0: 0.45}, loglik: -109.861780872}
  - {family: bandit4arm2_kalman_filter, data: bandit4arm_restless, values: {tau: 0.17, lambda: 0.93, center: 50.0, mu0: 47.0, sigma0: 10.0, sigmaD: 3.1, phi: 1.3}, loglik: -99.052407648}
  - {family: banditNarm_kalman_filter, data: bandit4arm_restless, values: {lambda: 0.9, theta: 47.0, beta: 0.18, mu0: 45.0, s0: 11.0, sD: 2.9}, loglik: -84.981019551}
  - {family: prl_fictitious, data: prl, values: {alpha: 0.4, bias: -0.076, tau: 1.9}, loglik: -18.661507901}
  - {family: prl_fictitious_woa, data: prl, values: {eta: 0.29, beta: 2.1}, loglik: -19.083476065}
  - {family: prl_fictitious_rp, data: prl, values: {eta_pos: 0.42, eta_neg: 0.33, alpha: 0.13, beta: 1.7}, loglik: -18.588332323}
  - {family: prl_fictitious_rp_woa, data: prl, values: {eta_pos: 0.39, eta_neg: 0.29, beta: 2.0}, loglik: -18.381944847}
  - {family: prl_fictitious_multipleB, data: prl, values: {eta: 0.35, alpha: 0.14, beta: 2.2}, loglik: -17.933171052}
  - {family: prl_rp, data: prl, values: {Apun: 0.28, Arew: 0.42, beta: 2.3, q0: 0.59}, loglik: -24.566222706}
  - {family: prl_rp_multipleB, data: prl, values: {Apun: 0.3, Arew: 0.43, beta: 2.4, q0: 0.46}, loglik: -22.989540496}
  - {family: prl_ewa, data: prl, values: {phi: 0.55, rho: 0.56, beta: 2.2, q0: 0.54}, loglik: -23.665867169}
  - {family: pst_Q, data: pst, values: {alpha: 0.25, beta: 4.7, q0: 0.56}, loglik: -36.642045025}
  - {family: pst_gainloss_Q, data: pst, values: {alpha_pos: 0.35, alpha_neg: 0.18, beta: 3.5, q0: 0.54}, loglik: -35.409418649}
  - {family: ts_par7, data: twostep, values: {w: 0.53, alpha1: 0.45, tau1: 4.8, alpha2: 0.46, tau2: 4.1, lambda: 0.61, pers: 0.11, q0: 0.51}, loglik: -92.1686279}
  - {family: cue_learner, data: cues, options: {count_bonus: ucb}, values: {alphaN: 0.2, alphaP: 0.34, beta: 0.18, gamma: 0.81, delta: 0.82, sticky: 2.7, sticky_response: 3.1, lapse: 0.053, zeta: 0.045, bonus: 0.13, Q0: 0.41, reset: -0.73}, loglik: -42.177940829}
  - {family: cue_learner, data: cues, options: {count_bonus: multirl, initial: first_outcome, exploration: decreasing}, values: {alpha: 0.31, beta: 0.16, delta: 3.1, sticky_slot: 0.97, epsilon: 0.1}, loglik: -35.24165936}
  - {family: cue_learner, data: cues, options: {threshold: 3, set_size: size}, values: {alpha: 0.33, beta: 0.13, novelty: 3.7, epsilon: 0.079, weight: 0.63, capacity: 2.6, zeta_wm: 0.19}, loglik: -26.873973717}
